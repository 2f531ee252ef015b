"""Tests of `RankSpace`, with `Discrete` as the reference."""

import copy
import pickle

import numpy as np
import pytest
from gymnasium import spaces
from scipy.stats import chisquare

from steal_pile_env.spaces import RankSpace


def test_masked_sample_is_uniform_over_legal_ranks():
    space = RankSpace(5)
    mask = np.array([1, 0, 1, 1, 0], np.int8)
    space.seed(0)
    counts = np.bincount([space.sample(mask) for _ in range(3000)])
    assert counts.nonzero()[0].tolist() == [0, 2, 3] and chisquare(counts[[0, 2, 3]]).pvalue > 0.001


def test_sample_returns_zero_for_empty_mask():
    assert RankSpace(5).sample(np.zeros(5, np.int8)) == 0


@pytest.mark.parametrize(
    "mask",
    [
        np.array([0, -np.inf]),
        np.array([True, False]),
        np.array([1, 0]),
        [1, 0],
        *map(np.int8, ([1, 2], [1, -1], [1], [[1, 0]])),
    ],
)
def test_sample_rejects_same_masks_as_discrete(mask):
    for space in RankSpace(2), spaces.Discrete(2):
        with pytest.raises(AssertionError):
            space.sample(mask)


@pytest.mark.parametrize(
    "copy_space", [copy.copy, copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_rank_space_and_its_copies_match_discrete(copy_space):
    mask = np.array([0, 1, 1, 0, 1], np.int8)
    samples = []
    for space in RankSpace(5), spaces.Discrete(5):
        space.seed(0)
        space.sample(mask)
        first, second = copy_space(space), copy.deepcopy(space)
        assert first == spaces.Discrete(5) and repr(first) == "Discrete(5)" and 4 in first
        actions = [second.sample(mask) for _ in range(100)]
        assert actions == [first.sample(mask) for _ in range(100)]
        actions += [space.sample(np.int8(np.arange(5) >= index % 6)) for index in range(100)]
        samples.append((actions, first.sample(), type(actions[0])))
    assert samples[0] == samples[1]
