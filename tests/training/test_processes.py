"""Data-parallel training. Each run with several processes takes seconds to start."""

import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Thread
from time import monotonic, sleep

import numpy as np
import psutil
import pytest
import torch

from helpers import create_untrained_policy
from steal_pile_agents import load
from steal_pile_agents.cli import train as train_command
from steal_pile_agents.training.factories import create_learner
from steal_pile_agents.training.launching import start_workers
from steal_pile_agents.training.league import League
from steal_pile_agents.training.process_group import ProcessGroup
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_env import Rules

RULES = Rules(num_ranks=4)
LEAGUE = Settings(
    steps=3000, envs=32, width=8, opponent=("self", "greedy", "random"), exploiters=1, jobs=2
)
FLAGS = "--ranks", "4", "--envs", "32", "--width", "8", "--games", "60"
BIN = Path(sys.executable).parent


class NormalizedNetwork(torch.nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.norm = torch.nn.BatchNorm1d(layout.size)
        self.head = torch.nn.Linear(layout.size, layout.rules.num_ranks + 1)
        self.unused = torch.nn.Linear(2, 2)

    def forward(self, observations):
        outputs = self.head(self.norm(observations))
        return outputs[:, 1:], outputs[:, 0]


def wait_until(condition, timeout=120):
    deadline = monotonic() + timeout
    while not condition():
        assert monotonic() < deadline
        sleep(0.05)


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@contextmanager
def start_long_run(directory):
    """Yield the command's process and its worker, once a checkpoint has some steps."""
    command = [BIN / "steal-pile", "train", *FLAGS, "--jobs", "2", "--minutes", "10"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "start_new_session": True}
    # A background job inherits an ignored SIGINT.
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with psutil.Popen([*command, "--out", directory], text=True, **options) as process:
        try:
            wait_until((directory / "checkpoint.safetensors").exists)
            wait_until(lambda: Run.resume(directory).load_checkpoint()[0].steps)
            (worker,) = process.children(recursive=True)
            yield process, worker
        finally:
            if process.poll() is None:
                process.kill()


@pytest.fixture
def runs(cli, monkeypatch):
    """Return the list of the runs that the command would train."""
    monkeypatch.setattr(train_command, "MAX_DEFAULT_JOBS", 4)
    monkeypatch.setattr(train_command, "train_with_progress", (recorded := []).append)
    monkeypatch.setattr(train_command, "_print_final_evaluation", lambda *arguments: None)
    return recorded


def test_processes_play_different_games_of_equal_shape():
    batches = []
    for rank in 0, 1:
        learner = create_learner(create_untrained_policy(RULES), League([], 0), Settings())
        learner.group = ProcessGroup(rank, rank, 2)
        batches.append(learner.collector.collect_rollouts(8, np.random.default_rng(0))[0])
    first, second = (batch.observations for batch in batches)
    assert first.shape == second.shape and not first[:, :8].equal(second[:, :8])


def test_envs_and_batch_size_are_totals_of_all_processes():
    assert Settings(envs=100, batch_size=90, jobs=3).get_batch_sizes(0) == (34, 30)
    assert Settings(device="cuda", jobs=8).get_batch_sizes(0) == (32_768, 160_000)


@pytest.mark.parametrize(
    ("flags", "core_count", "expected"),
    [
        ((), 2, 2),
        ((), 64, 4),
        (("--threads", 2), 6, 3),
        (("--threads", 8), 2, 1),
        (("--jobs", 5), 2, 5),
        (("--device", "cuda"), 8, 1),
        (("--algorithm", "maskable-ppo"), 8, 1),
    ],
    ids=str,
)
def test_command_defaults_to_cores_up_to_four(cli, runs, monkeypatch, flags, core_count, expected):
    monkeypatch.setattr(train_command, "count_workers", lambda jobs: core_count)
    cli("train", *flags)
    assert (runs[0].settings.jobs, Settings().jobs) == (expected, 1)


@pytest.mark.parametrize(
    ("flags", "core_count", "expected"),
    [((), 16, 8), ((), 2, 2), (("--device", "cuda"), 16, 1), (("--jobs", 3), 2, 3)],
)
def test_resumed_command_keeps_jobs_that_fit(cli, runs, monkeypatch, flags, core_count, expected):
    monkeypatch.setattr(train_command, "count_workers", lambda jobs: core_count)
    Run.new("run", RULES, Settings(jobs=8)).save_settings()
    cli("train", "--resume", "--out", "run", *flags)
    assert runs[0].settings.jobs == expected


def test_invalid_jobs_is_an_error(cli, monkeypatch):
    assert "jobs must be" in cli("train", "--jobs", 0, exit_code=1)
    assert "one process" in cli("train", "--jobs", 2, "--algorithm", "maskable-ppo", exit_code=1)
    monkeypatch.setenv("TORCHELASTIC_RUN_ID", "none")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert "jobs must be 4" in cli("train", "--jobs", 1, exit_code=1)


def test_league_run_listens_on_loopback_and_saves_when_worker_is_killed(tmp_path):
    updates, addresses, existing = [], set(), set(psutil.Process().children())

    def kill_worker(update):
        updates.append(update)
        if update.updates == 3:
            (worker,) = set(psutil.Process().children()) - existing
            sockets = worker.net_connections() + psutil.Process().net_connections()
            addresses.update(socket.laddr.ip for socket in sockets)
            worker.kill()

    with pytest.raises(ChildProcessError, match="stopped, was killed"):
        train(run := Run.new(tmp_path, RULES, LEAGUE), kill_worker)
    assert addresses == {"127.0.0.1"} and set(psutil.Process().children()) == existing
    assert not torch.distributed.is_initialized()
    np.testing.assert_equal(load(tmp_path, RULES).weights, updates[-1].policy.weights)
    train(Run.resume(tmp_path, jobs=1))
    assert run.load_checkpoint()[0].steps >= LEAGUE.steps > updates[-1].steps


@pytest.mark.slow
def test_gradient_is_mean_over_processes():
    def exchange(group):
        mean = group.average_tensor(torch.tensor([1.0, 3.0**group.rank]))
        return mean.tolist(), group.broadcast_value(7 + group.rank)

    with start_workers(3, exchange) as group:
        assert exchange(group) == ([1, pytest.approx(13 / 3)], 7)


@pytest.mark.slow
@pytest.mark.parametrize(
    "options", [{}, {"network": NormalizedNetwork, "width": 32}], ids=["built-in", "custom"]
)
def test_seed_and_process_count_reproduce_weights_across_a_resume(tmp_path, options):
    settings, steps = replace(LEAGUE, **options), []
    expected = train(Run.new(tmp_path / "a", RULES, settings), lambda x: steps.append(x.steps))
    train(Run.new(tmp_path / "b", RULES, settings), lambda update: update.updates < 4)
    overrides = {"network": settings.network} if options else {}
    np.testing.assert_equal(
        train(Run.resume(tmp_path / "b", **overrides)).weights, expected.weights
    )
    single_steps = []
    single = replace(settings, jobs=1)
    policy = train(Run.new(tmp_path / "c", RULES, single), lambda x: single_steps.append(x.steps))
    assert steps[0] == pytest.approx(single_steps[0], rel=0.2)
    assert any((policy.weights[x] != expected.weights[x]).any() for x in policy.weights)


@pytest.mark.slow
def test_error_in_worker_alone_reaches_caller(tmp_path):
    process_id = os.getpid()

    def fail_in_worker(observation, mask, rng):
        if os.getpid() != process_id:
            Thread(target=sleep, args=[3600]).start()  # A normal exit would wait for it.
            raise KeyError("only here")
        return mask.argmax(axis=1)

    run = Run.new(tmp_path, RULES, replace(LEAGUE, opponent=("self", "mine")))
    with pytest.raises(ChildProcessError, match="'mine' failed with KeyError: 'only here'") as info:
        train(replace(run, policies={"mine": fail_in_worker}))
    assert "in fail_in_worker" in info.value.__notes__[0]


@pytest.mark.slow
def test_script_trains_its_own_network_against_its_own_opponent(tmp_path):
    (tmp_path / "script.py").write_text(
        "from test_processes import *\n"
        "class Mine(NormalizedNetwork): pass\n"
        "def policy(observation, mask, rng): return mask.argmax(axis=1)\n"
        "settings = Settings(steps=500, envs=8, jobs=2, network='__main__:Mine',"
        " opponent='__main__:policy')\n"
        "train(Run.new('run', RULES, settings))\n"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, env=environment, check=True)
    assert "500," in (tmp_path / "run" / "progress.csv").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("event", ["kill worker", "kill command", "interrupt"])
def test_no_process_outlives_command(tmp_path, event):
    with start_long_run(tmp_path) as (process, worker):
        if event == "interrupt":
            worker.suspend()
            sleep(1)  # so that process 0 waits for it
            os.killpg(process.pid, signal.SIGINT)
        else:
            (worker if event == "kill worker" else process).kill()
        output = process.communicate(timeout=30)[0]
        wait_until(lambda: has_exited(worker), timeout=5)
    expected = {"kill worker": "Error: a training process stopped", "interrupt": "--resume"}
    assert expected.get(event, "") in output and "Traceback" not in output
    assert process.returncode and Run.resume(tmp_path).load_checkpoint()[0].steps


@pytest.mark.slow
def test_two_hosts_train_and_resume_like_two_local_processes(tmp_path):
    """Each host is a network namespace with its own working directory. One cable joins them."""
    if subprocess.run("unshare -rn ip link", shell=True, capture_output=True).returncode:
        pytest.skip("needs user namespaces and iproute2")
    options = "--opponent", "self", "--opponent", "greedy", "--out", "run"

    def format_commands(host):
        launcher = (
            f"timeout 200 {BIN}/torchrun --nnodes 2 --node-rank {host} --master-addr 10.0.0.1 "
            f"--no-python {BIN}/steal-pile train {shlex.join([*FLAGS, *options])} --steps 2000"
        )
        return (
            f"mkdir host{host}; cd host{host}; ip link set lo up; "
            f"ip addr add 10.0.0.{host + 1}/24 dev cable{host}; ip link set cable{host} up; "
            f"export GLOO_SOCKET_IFNAME=cable{host}; {launcher}; {launcher} --resume --steps 4000"
        )

    script = f"""
        unshare -n sh -ec 'touch ready; until [ -e linked ]; do sleep .1; done
            {format_commands(1)}' &
        until [ -e ready ]; do sleep .1; done
        ip link add cable0 type veth peer name cable1 netns $!
        touch linked; {format_commands(0)}; wait $!
    """
    subprocess.run(["unshare", "-rn", "sh", "-ec", script], cwd=tmp_path, check=True, timeout=450)
    assert not any((tmp_path / "host1").iterdir())
    assert json.loads((tmp_path / "host0/run/settings.json").read_text())["settings"]["jobs"] == 2
    settings = Settings(steps=2000, envs=32, width=8, opponent=("self", "greedy"), jobs=2)
    train(Run.new(tmp_path / "local", RULES, settings))
    expected = train(Run.resume(tmp_path / "local", steps=4000))
    np.testing.assert_equal(load(tmp_path / "host0/run", RULES).weights, expected.weights)


@pytest.mark.slow
def test_exception_in_torchrun_script_ends_the_run_in_every_process(tmp_path):
    if subprocess.run("unshare -rn ip link", shell=True, capture_output=True).returncode:
        pytest.skip("needs user namespaces and iproute2")
    (tmp_path / "script.py").write_text(
        "from test_processes import *\n"
        "try:\n"
        "    train(Run.new('a', RULES, LEAGUE), lambda update: 1 / 0)\n"
        "except Exception as error:\n"
        "    Path(os.environ['RANK']).write_text(str(error))\n"
        "train(Run.new('b', RULES, LEAGUE))\n"
    )
    launcher = f"timeout 200 {BIN}/torchrun --master-addr 127.0.0.1 --nproc-per-node 2"
    command = f"ip link set lo up; {launcher} script.py"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run(
        ["unshare", "-rn", "sh", "-ec", command], cwd=tmp_path, env=environment, check=True
    )
    assert "failed with ZeroDivisionError" in (tmp_path / "1").read_text()
    assert Run.resume(tmp_path / "b").load_checkpoint()[0].steps >= LEAGUE.steps
