"""Reuse of a large batch's observation memory."""

import gc
import weakref

import numpy as np
import pytest
import torch

from steal_pile_env import Games, random_policy
from steal_pile_env.engine import buffers


@pytest.fixture
def games(monkeypatch):
    monkeypatch.setattr(buffers, "_MIN_REUSED_SIZE", 1)
    batch = Games(num_games=40, seed=0)
    batch.reset()
    return batch


@pytest.mark.parametrize(
    "keep", [lambda x: x, lambda x: x[3], lambda x: x.T[5:], memoryview, torch.from_numpy]
)
def test_observation_never_changes_while_any_view_of_it_exists(games, keep):
    view = keep(games.observe()[0])
    expected = np.asarray(view).copy()
    while not games.done:
        games.step(random_policy(*games.observe(), games.rng))
    np.testing.assert_array_equal(np.asarray(view), expected)


def test_released_memory_is_reused_and_freed_with_its_batch(monkeypatch):
    monkeypatch.setattr(buffers, "_MIN_REUSED_SIZE", 1)
    games = Games(num_games=40, seed=0)
    games.reset()
    games.observe()
    (buffer,) = map(weakref.ref, buffers._free_buffers[games])
    assert np.shares_memory(games.observe()[0], buffer())
    del games
    gc.collect()
    assert buffer() is None
