"""Independent random streams, so that evaluation does not reuse the decks from training."""

from enum import IntEnum

import numpy as np

SEED_RANGE = range(2**63)


class SeedNamespace(IntEnum):
    TRAINING = 1
    PROGRESS = 2
    SELECTION = 3
    ARENA = 4
    SUITE = 5
    ANALYSIS = 6
    DISTILLATION = 7
    WORKER = 8
    DATASET = 9
    TEST_SET = 10


def create_seed_sequence(
    seed: int, namespace: SeedNamespace, *indices: int
) -> np.random.SeedSequence:
    """Return the child of `seed` that is identified by `namespace` and `indices`."""
    return np.random.SeedSequence(seed, spawn_key=(namespace, *indices))
