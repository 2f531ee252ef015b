import gc

import pytest
from hypothesis import settings

from steal_pile_agents.cli import main

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None)
settings.register_profile("full", max_examples=5000, derandomize=True, deadline=None)


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the stress tests at full size")


def pytest_configure(config):
    settings.load_profile("full" if config.getoption("--full") else "quick")


def pytest_collection_finish():
    gc.freeze()  # Each full collection would otherwise traverse all of torch and JAX.


@pytest.fixture(autouse=True)
def restore_plotting():
    """Omit the learning curve's plot, most of a short run's time, unless a test calls this."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("steal_pile_agents.training.trainer.plot_learning_curve", lambda *args: None)
        yield patch.undo


@pytest.fixture
def full(request):
    """Return whether pytest was run with `--full`."""
    return request.config.getoption("--full")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Return a function that runs `steal-pile` in an empty directory and returns its output."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "160")
    # A further training process takes seconds to start.
    monkeypatch.setattr("steal_pile_agents.cli.train.MAX_DEFAULT_JOBS", 1)

    def run_cli(*arguments, exit_code=0):
        """Run the command, assert that its exit code is `exit_code`, and return stdout + stderr."""
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        output = "".join(capsys.readouterr())
        assert exit_info.value.code == exit_code, output
        return output

    return run_cli
