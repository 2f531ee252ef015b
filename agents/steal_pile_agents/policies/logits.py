"""Logit masking and validation, and seeding for a deterministic forward pass."""

from collections.abc import Iterator
from contextlib import contextmanager
from zlib import crc32

import numpy as np

from steal_pile_env.utils import Array


class InvalidLogitsError(ValueError):
    """A network's logits define no distribution over the legal actions."""


def mask_logits(logits: Array, mask: Array) -> Array:
    """Return `logits` (num_games, num_ranks) with -inf at illegal actions.

    Raises:
        InvalidLogitsError: If a legal action's logit is NaN or +inf, or all of a game's are -inf.
    """
    masked_logits = np.where(mask, logits, -np.inf)
    is_invalid = ~np.isfinite(masked_logits.max(axis=1)) & mask.any(axis=1)
    if is_invalid.any():
        game_index = is_invalid.argmax()
        legal_logits = logits[game_index][mask[game_index] > 0].tolist()
        raise InvalidLogitsError(
            f"the network's logits must be finite, got {legal_logits} (NaN or infinity): "
            "check its weights and inputs, or lower the learning rate"
        )
    return masked_logits


@contextmanager
def seed_torch_from(observations: Array) -> Iterator[None]:
    """Seed torch from a hash of `observations`, and restore its RNG state on exit.

    This makes dropout and noise layers deterministic functions of the batch.
    """
    import torch

    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(crc32(observations.astype(np.int8).tobytes()))
        yield
