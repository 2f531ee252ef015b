"""Process-wide effects: imports, the allocator and global generators."""

import platform
import random

import numpy as np
import pytest
import torch

from helpers import run_python
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_env import Rules


def test_cli_import_skips_heavy_dependencies():
    heavy_modules = {"torch", "matplotlib", "PIL", "scipy", "joblib", "numba", "llvmlite", "jax"}
    code = f"import sys, steal_pile_agents.cli; print({heavy_modules} & set(sys.modules))"
    assert run_python(code).stdout.strip() == "set()"


def test_environment_import_skips_jax():
    code = "import sys, steal_pile_env, steal_pile_env.functional; print('jax' in sys.modules)"
    assert run_python(code).stdout.strip() == "False"


def test_jax_env_preserves_jax_configuration():
    code = """
import warnings, jax
expected = dict(jax.config.values)
warnings.simplefilter("error")
from steal_pile_env import Rules
from steal_pile_env.jax_env import StealPile
env = StealPile(Rules(num_ranks=2))
jax.eval_shape(lambda key: env.step(env.init(key), 0), jax.random.key(0))
print(jax.config.values == expected, jax.numpy.arange(1).dtype)"""
    result = run_python(code)
    assert result.stdout.strip() == "True int32", result.stderr


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tests glibc's mmap threshold")
def test_freed_arrays_are_returned_to_os_after_import():
    code = """
import numpy as np, psutil, steal_pile_agents
def get_rss_megabytes(): return psutil.Process().memory_info().rss / 2**20
initial_rss, arrays = get_rss_megabytes(), [np.ones(4_000_000, np.int8) for _ in range(50)]
del arrays[:-1]
print(get_rss_megabytes() - initial_rss)"""
    assert float(run_python(code).stdout) < 20


@pytest.mark.parametrize("network", ["ranks", "steal_pile_agents.networks.modules:RankNetwork"])
def test_training_preserves_global_rng_state_and_thread_count(tmp_path, network):
    def get_global_state():
        numpy_state = np.random.get_state()  # noqa: NPY002
        torch_state = torch.get_rng_state().numpy()
        return random.getstate(), numpy_state, torch_state, torch.get_num_threads()

    expected = get_global_state()
    train(Run.new(tmp_path, Rules(num_ranks=4), Settings(steps=200, envs=8, network=network)))
    np.testing.assert_equal(get_global_state(), expected)
