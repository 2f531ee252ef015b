import pytest

from helpers import first_legal_policy
from steal_pile_agents.training.settings import Settings
from steal_pile_env import Rules


@pytest.mark.parametrize(
    "kwargs", [{"opponent": first_legal_policy}, {"start": first_legal_policy}, {"network": 3}]
)
def test_settings_reject_values_that_resume_cannot_reload(kwargs):
    with pytest.raises(ValueError, match=f"{next(iter(kwargs))} must be.*module:"):
        Settings(**kwargs)


@pytest.mark.parametrize("rules", [Rules(), Rules(2, 10, 3), Rules(3)])
def test_resolve_defaults_preserves_explicit_values(rules):
    settings = Settings(entropy=0, temperature=2)
    assert settings.resolve_defaults(rules) == settings


def test_default_batch_sizes_grow_with_step_count():
    sizes = [Settings().get_batch_sizes(step) for step in (0, 12_000_000, 24_000_000, 10**10)]
    assert sizes == [(1024, 5000), (1024, 5000), (2048, 10_000), (6144, 30_000)]


def test_explicit_envs_disables_batch_growth():
    assert Settings(envs=256).get_batch_sizes(10**10) == (256, 5000)
