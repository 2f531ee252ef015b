"""Tests for `load`, import specs and policy fingerprints."""

import pickle
import sys
from pathlib import Path

import pytest

from helpers import create_batch_at_turn, create_untrained_policy
from steal_pile_agents import load
from steal_pile_agents.loading.loader import compute_fingerprint
from steal_pile_agents.networks.serialization import save_policy
from steal_pile_agents.utils.imports import contains_import_spec
from steal_pile_env import Rules

HIGHEST_RANK_POLICY_SOURCE = (
    "def policy(observation, mask, rng): return 12 - mask[:, ::-1].argmax(axis=1)\n"
)
LOWEST_RANK_POLICY_SOURCE = HIGHEST_RANK_POLICY_SOURCE.replace("12 - mask[:, ::-1]", "mask")
POLICY_CLASS_SOURCE = """
from __future__ import annotations
from pathlib import Path

class Tuned:
    def __init__(self, rules, depth=1, rate: float = 0.5, path: Path | None = None, name=None):
        self.arguments = rules.num_players, depth, rate, path, name

    def __call__(self, observation, mask, rng):
        import sibling
        return sibling.policy(observation, mask, rng)
"""


@pytest.fixture(autouse=True)
def use_temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_file(path, text):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(text)


def select_opening_actions(policy):
    games = create_batch_at_turn(Rules(), 0)
    return policy(*games.observe(), games.rng)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("gredy", "unknown policy 'gredy'.*greedy"),
        ("search:sample=3", "no setting 'sample'.*samples"),
        ("search:100", "valid settings: samples=..."),
        ("search:samples=many", "invalid setting samples=many"),
        ("~nobody/x.safetensors", "no file"),
        ("search:samples=0", "samples must be"),
        ("expert:guide=greedy", "trained network"),
        ("nowhere:policy", "No module named 'nowhere'"),
        ("math:pi", "must be a function"),
        ("math:sqrt:depth=1", "takes no settings"),
        ("model.zip", "pickles"),
    ],
)
def test_load_reports_cause_of_invalid_name(name, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        load(name)


def test_load_parses_nested_settings():
    search = load("Search: Samples=7, rollout=search:samples=3,endgame=rollout")
    assert (search.samples, search.endgame, search.rollout.samples) == (7, "rollout", 3)


def test_policy_class_receives_converted_settings():
    write_file("dir/tuned.py", POLICY_CLASS_SOURCE)
    write_file("dir/sibling.py", HIGHEST_RANK_POLICY_SOURCE)
    policy = load("./dir/tuned.py:Tuned:depth=3,rate=1,path=a.pt,name=two words", Rules(3))
    assert policy.policy.arguments == (3, 3, 1.0, Path("a.pt"), "two words")


def test_policy_class_imports_sibling_module_without_changing_sys_path():
    write_file("dir/tuned.py", POLICY_CLASS_SOURCE)
    write_file("dir/sibling.py", HIGHEST_RANK_POLICY_SOURCE)
    original_sys_path = sys.path.copy()
    policy = load("./dir/tuned.py:Tuned:depth=3", Rules(3))
    assert select_opening_actions(pickle.loads(pickle.dumps(policy))).mean() > 8
    assert sys.path == original_sys_path


def test_policy_class_rejects_invalid_settings():
    write_file("dir/tuned.py", POLICY_CLASS_SOURCE)
    with pytest.raises(ValueError, match="invalid setting depth=deep"):
        load("dir/tuned.py:Tuned:depth=deep")
    with pytest.raises(ValueError, match="no setting 'deep'; valid settings: depth="):
        load("dir/tuned.py:Tuned:deep=1")


def test_same_module_name_in_two_directories_loads_distinct_policies():
    for directory, text in ("a", HIGHEST_RANK_POLICY_SOURCE), ("b", LOWEST_RANK_POLICY_SOURCE):
        write_file(f"{directory}/entry.py", "from parts import policy")
        write_file(f"{directory}/parts.py", text)
    highest_policy, lowest_policy = load("a/entry.py:policy"), load("b/entry.py:policy")
    assert (select_opening_actions(highest_policy) > select_opening_actions(lowest_policy)).all()


@pytest.fixture
def deferred_import_policies():
    """Load two policies with identical module names that import their helper when called."""
    source = "def policy(*args):\n    import helper_module\n    return helper_module.policy(*args)"
    for directory, text in ("c", HIGHEST_RANK_POLICY_SOURCE), ("d", LOWEST_RANK_POLICY_SOURCE):
        write_file(f"{directory}/deferred.py", source)
        write_file(f"{directory}/helper_module.py", text)
    return load("c/deferred.py:policy"), load("d/deferred.py:policy")


def test_deferred_imports_resolve_in_policy_directory(deferred_import_policies):
    highest_policy, lowest_policy = deferred_import_policies
    for _ in range(2):
        assert (
            select_opening_actions(highest_policy) > select_opening_actions(lowest_policy)
        ).all()


@pytest.mark.usefixtures("deferred_import_policies")
def test_load_raises_file_not_found_for_missing_directory():
    with pytest.raises(FileNotFoundError, match="not found: typo"):
        load("typo/deferred.py:policy")


@pytest.mark.usefixtures("deferred_import_policies")
def test_load_does_not_reuse_module_from_other_directory():
    with pytest.raises(ValueError, match="No module named 'deferred'"):
        load("deferred.py:policy")


@pytest.mark.usefixtures("deferred_import_policies")
def test_builtin_setting_accepts_file_import_spec():
    assert load("search:samples=2,rollout=c/deferred.py:policy").samples == 2


@pytest.mark.parametrize(
    "name", ["a:b", "a/b.py:c:d=1", "expert:samples=2,guide=a:B:path=c", "search:rollout=a/b.py:c"]
)
def test_contains_import_spec_detects_top_level_and_nested_specs(name):
    assert contains_import_spec(name)


def test_contains_import_spec_ignores_nested_builtin_names():
    assert not contains_import_spec("search:rollout=search:samples=2,endgame=exact")


def test_load_rejects_file_that_shadows_imported_module():
    write_file("random.py", HIGHEST_RANK_POLICY_SOURCE)
    with pytest.raises(
        ValueError, match=r"conflicts with the imported module 'random'.*rename the file"
    ):
        load("random:policy")


def test_run_directory_with_builtin_name_requires_disambiguation():
    policy = create_untrained_policy(Rules())
    save_policy(Path("champion/policy.safetensors"), policy)
    with pytest.raises(ValueError, match=r"write \./champion for the run, or champion: for"):
        load("champion")
    assert (
        compute_fingerprint(load("./champion"))
        == compute_fingerprint(load(Path("champion")))
        == compute_fingerprint(policy)
    )
    assert load("champion:").trained_against


def test_fingerprint_depends_on_content_not_path():
    write_file("a/one.py", HIGHEST_RANK_POLICY_SOURCE)
    write_file("b/moved.py", HIGHEST_RANK_POLICY_SOURCE)
    write_file("b/other.py", HIGHEST_RANK_POLICY_SOURCE + "# changed")
    equivalent_names = "a/one.py:policy", "b/moved.py:policy"
    distinct_names = (
        "b/other.py:policy",
        "greedy",
        "counting",
        "search",
        "search:samples=9",
        "expert",
        "search:rollout=random",
    )
    assert len({compute_fingerprint(load(name)) for name in equivalent_names}) == 1
    assert len(
        {compute_fingerprint(load(name)) for name in equivalent_names + distinct_names}
    ) == 1 + len(distinct_names)


def test_repeated_setting_must_have_same_value():
    assert load("search:horizon=1,Horizon=1").horizon == 1
    with pytest.raises(ValueError, match="'horizon' has two values"):
        load("search:horizon=1,horizon=2")


def test_integer_setting_rejects_float():
    with pytest.raises(ValueError, match=r"horizon=1\.5 for search: Expected `int`$"):
        load("search:horizon=1.5")


@pytest.mark.slow
def test_expert_fingerprint_depends_on_rival_setting():
    assert compute_fingerprint(load("expert")) != compute_fingerprint(load("expert:rival=champion"))


TYPE_CHECKING_SOURCE = """
from typing import TYPE_CHECKING
import torch
from steal_pile_agents import from_function
if TYPE_CHECKING:
    import numpy as np
    from pathlib import Path
    from steal_pile_env import Layout, Policy, Rules

class Player:
    def __init__(self, rules: Rules, path: Path | None, base: Policy | None, rate: float = 1):
        self.arguments, self.base = (path, rate), base
    def __call__(self, observation: np.ndarray, mask: np.ndarray, rng: np.random.Generator):
        return self.base(observation, mask, rng)

class Net(torch.nn.Module):
    def __init__(self, layout: Layout, path: Path | None = None):
        super().__init__()
    def forward(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return observations[:, :13], observations[:, 0]

def choose(observation: np.ndarray, mask: np.ndarray) -> np.int64:
    return mask.argmax()
function = from_function(choose)
"""


def test_load_accepts_annotations_from_type_checking_imports():
    write_file("annotated.py", TYPE_CHECKING_SOURCE)
    class_policy = load("annotated:Player:path=a.pt,base=greedy,rate=2")
    assert class_policy.policy.arguments == (Path("a.pt"), 2.0)
    for policy in class_policy, load("annotated:Net"), load("annotated:function"):
        assert select_opening_actions(policy).shape == (32,)
