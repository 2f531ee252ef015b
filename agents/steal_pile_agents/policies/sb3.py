"""An adapter from a Stable-Baselines3 model to a policy."""

from copy import copy, deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from steal_pile_env import Policy, Rules
from steal_pile_env.policy import PartialRules
from steal_pile_env.utils import Array

from .action_sampling import sample_from_logits
from .logits import mask_logits, seed_torch_from


def from_sb3(model: Any, *, deterministic: bool = True, env: Any = None) -> Policy:
    """Create a policy from a Stable-Baselines3 or sb3-contrib model with discrete actions.

    Illegal actions are always masked, even if `model` was trained without masks.

    Args:
        model: The algorithm instance, such as the result of `MaskablePPO.load(path)`.
        deterministic: If True, select the legal action with the highest logit or Q-value.
            Otherwise, sample from their softmax over the legal actions.
        env: An environment that is wrapped as in training. The policy applies the same
            observation transforms, and never updates normalization statistics. Defaults to
            `model.get_env()`, which is None for a model loaded from a file: to use saved
            statistics, pass `env=VecNormalize.load(...)`.

    Returns:
        A policy `(observation, mask, rng) -> actions`, with unwrapped `observation` int8 of shape
        (num_games, observation_size), `mask` bool of shape (num_games, num_ranks) and `actions`
        int64 of shape (num_games,).

    Raises:
        ValueError: If `model` is not an SB3 model for this game, `env` does not match it, its
            normalization statistics are missing, or a wrapper cannot be reproduced.
    """
    from .sb3_inputs import infer_model_inputs, infer_rules

    if not hasattr(getattr(model, "policy", None), "obs_to_tensor"):
        raise ValueError(
            f"model must be an SB3 model, got {model!r}: load it first, as in "
            "MaskablePPO.load(path)"
        )
    layout, transforms = infer_model_inputs(model, model.get_env() if env is None else env)
    return SB3Policy(
        model.policy, layout.observation, infer_rules(model, layout), transforms, deterministic
    )


@dataclass(eq=False)
class SB3Policy:
    """Applies the training wrappers' `transforms`, then the model's policy `network`."""

    __name__ = "sb3"  # the default entrant name, which stored arena results contain

    network: Any
    observation: str
    rules: Rules | PartialRules
    transforms: list[Any]
    deterministic: bool
    _lstm_states: Any = None

    def __copy__(self) -> SB3Policy:
        return replace(
            self, transforms=[copy(transform) for transform in self.transforms], _lstm_states=None
        )

    def __deepcopy__(self, memo: dict[int, Any]) -> SB3Policy:
        # SB3 caches the last action distribution from training. Its tensors belong to an autograd
        # graph and cannot be deep-copied, so the copy gets None instead.
        cached_distribution = getattr(
            getattr(self.network, "action_dist", None), "distribution", None
        )
        memo[id(cached_distribution)] = None
        return SB3Policy(**deepcopy(vars(self), memo))

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        import torch

        model_input: Any = observation
        for transform in self.transforms:
            model_input = transform(model_input, mask)
        self.network.set_training_mode(False)
        with torch.no_grad(), seed_torch_from(observation):
            scores = self._compute_action_scores(
                self.network.obs_to_tensor(model_input)[0], len(mask)
            )
        masked_scores = mask_logits(scores.cpu().numpy(), mask)
        return (
            masked_scores.argmax(axis=1)
            if self.deterministic
            else sample_from_logits(masked_scores, rng)
        )

    def _compute_action_scores(self, inputs: Any, num_games: int) -> Any:
        """Return the logits or Q-values (num_games, num_ranks), depending on the algorithm."""
        import torch

        network = self.network
        if hasattr(network, "q_net"):
            return network.q_net(inputs)
        if hasattr(network, "quantile_net"):
            return network.quantile_net(inputs).mean(dim=1)
        if hasattr(network, "lstm_actor"):
            num_layers, _, hidden_size = network.lstm_hidden_state_shape
            zero_state = torch.zeros(num_layers, num_games, hidden_size, device=network.device)
            episode_starts = torch.zeros(num_games, device=network.device)
            action_distribution, self._lstm_states = network.get_distribution(
                inputs, self._lstm_states or (zero_state, zero_state), episode_starts
            )
            return action_distribution.distribution.logits
        if hasattr(network, "get_distribution"):
            return network.get_distribution(inputs).distribution.logits
        # An ARS policy has no action distribution.
        return network.action_net(network.extract_features(inputs, network.features_extractor))
