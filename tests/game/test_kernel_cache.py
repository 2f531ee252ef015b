"""The disk cache of the compiled kernels."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from numba.core.registry import cpu_target

import steal_pile_env
from helpers import run_python
from steal_pile_env.compiled import jit, moves, storage

PLAY_CODE = """
import numpy as np, steal_pile_env, steal_pile_env.compiled.jit as jit
{}
actions = steal_pile_env.random_policy(None, np.eye(3)[1:], np.random.default_rng(0)).tolist()
print(actions, len(jit._dispatchers[0].stats.cache_misses))"""


def play_in_subprocess(statements="", **options):
    """Return two actions, and the number of kernels that were compiled for them."""
    result = run_python(PLAY_CODE.format(statements), **options)
    return result.stdout.strip() or result.stderr


def copy_package(directory):
    source, ignore = Path(steal_pile_env.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, directory / "steal_pile_env", ignore=ignore)


@pytest.mark.slow
def test_cache_compiles_once_across_processes_and_again_if_corrupt(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    with ThreadPoolExecutor(3) as pool:
        results = pool.map(lambda _: play_in_subprocess(env=environment), range(3))
    assert sorted(results) == ["[1, 2] 0", "[1, 2] 0", "[1, 2] 1"]
    for path in tmp_path.rglob("*.nb[ci]"):
        os.truncate(path, 20)
    assert play_in_subprocess(env=environment) == "[1, 2] 1"


@pytest.mark.slow
def test_edit_after_import_does_not_cache_stale_code(tmp_path):
    path = copy_package(tmp_path) / "compiled" / "moves.py"
    edit = f"""
from pathlib import Path
path = Path({str(path)!r})
path.write_text(path.read_text("utf-8").replace("= ranks[game]", "= ranks[game] + 5"), "utf-8")"""
    assert play_in_subprocess(edit, cwd=tmp_path) == "[1, 2] 1"
    assert play_in_subprocess(cwd=tmp_path) == "[6, 7] 1"
    path.touch()
    assert play_in_subprocess(cwd=tmp_path) == "[6, 7] 0"


def test_kernel_name_depends_on_constants_and_processor_features(monkeypatch):
    def get_kernel_name():
        with pytest.raises(KeyboardInterrupt) as interrupt:
            moves.copy_games.__wrapped__()
        return interrupt.value.args

    def interrupt_compilation(dispatcher, signature):
        raise KeyboardInterrupt(dispatcher.__qualname__)

    monkeypatch.setattr(jit, "_compile_with_cache", interrupt_compilation)
    names = {get_kernel_name(), get_kernel_name()}
    monkeypatch.setattr(storage, "LANES", 16)
    names.add(get_kernel_name())
    monkeypatch.setattr(cpu_target.target_context.codegen(), "_tm_features", "-avx2")
    assert len(names | {get_kernel_name()}) == 3


@pytest.mark.slow
def test_game_plays_if_cache_write_fails(tmp_path):
    statements = """
import os
def raise_disk_full(*arguments): raise OSError(28, "No space left on device")
os.replace = raise_disk_full"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert play_in_subprocess(statements, env=environment) == "[1, 2] 1"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["package.zip", "package.whl"])
def test_game_plays_from_zip_archive(tmp_path, name):
    archive = shutil.make_archive(tmp_path / "archive", "zip", copy_package(tmp_path / "a").parent)
    path = Path(archive).rename(tmp_path / name)
    environment = os.environ | {"PYTHONPATH": str(path), "XDG_CACHE_HOME": str(tmp_path)}
    statements = f"assert {name!r} in jit.__file__"
    assert play_in_subprocess(statements, env=environment, cwd=tmp_path) == "[1, 2] 1"
