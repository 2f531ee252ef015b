from dataclasses import replace

import pytest

from steal_pile_agents.suite import TASKS, tasks
from steal_pile_env import Rules


@pytest.fixture
def small_tasks(monkeypatch):
    """Reduce every task's budget and evaluation games, and the decks of the solved tasks."""
    monkeypatch.setattr(tasks, "INTERMEDIATE_GAME_COUNT", 100)
    monkeypatch.setattr(tasks, "FINAL_GAME_COUNT", 400)
    small_decks = "exact", "optimal"
    for name, task in TASKS.items():
        rules = Rules(num_ranks=3, hand_size=2) if name in small_decks else task.rules
        monkeypatch.setitem(TASKS, name, replace(task, rules=rules, grid=(1000, 3000)))
