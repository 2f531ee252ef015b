"""PPO's clipped loss (Schulman et al. 2017), with action masks."""

from typing import NamedTuple

import torch
from torch import Tensor

from .rollouts import MASKED_LOGIT, Forward, RolloutBatch, is_decision

METRIC_NAMES = (  # as in Stable-Baselines3
    "loss",
    "policy_gradient_loss",
    "value_loss",
    "entropy_loss",
    "approx_kl",
    "clip_fraction",
    "explained_variance",
)
MAX_GRAD_NORM = 0.5


class Coefficients(NamedTuple):
    clip_range: Tensor
    vf_coef: Tensor
    ent_coef: Tensor


def compute_loss(
    forward: Forward, batch: RolloutBatch, coefficients: Coefficients
) -> tuple[Tensor, Tensor]:
    """Return the loss, and the detached values of `METRIC_NAMES`. Forced moves have no weight."""
    clip_range, vf_coef, ent_coef = coefficients
    weights = is_decision(batch.masks).float()
    weights /= weights.sum().clamp(min=1)

    def compute_mean(values: Tensor) -> Tensor:
        return (values * weights).sum()

    advantages = batch.returns - batch.values
    advantages -= compute_mean(advantages)
    advantage_variance = compute_mean(advantages**2)
    advantages /= advantage_variance.sqrt() + 1e-8

    logits, values = forward(batch.observations.T)
    logits = torch.where(batch.masks, logits.T.float(), MASKED_LOGIT)
    log_probs = logits.log_softmax(dim=0)
    log_ratios = log_probs.gather(0, batch.actions[None])[0] - batch.log_probs
    ratios = log_ratios.exp()
    clipped_ratios = ratios.clamp(1 - clip_range, 1 + clip_range)

    policy_loss = -compute_mean(torch.min(advantages * ratios, advantages * clipped_ratios))
    value_loss = compute_mean((values.float() - batch.returns) ** 2)
    entropy_loss = compute_mean((logits.softmax(dim=0) * log_probs).sum(dim=0))
    loss = policy_loss + vf_coef * value_loss + ent_coef * entropy_loss

    approx_kl = compute_mean(ratios.detach() - 1 - log_ratios.detach())
    clip_fraction = compute_mean(ratios != clipped_ratios)
    return_variance = compute_mean((batch.returns - compute_mean(batch.returns)) ** 2)
    explained_variance = 1 - advantage_variance / (return_variance + 1e-8)
    metrics = loss, policy_loss, value_loss, entropy_loss, approx_kl, clip_fraction
    return loss, torch.stack([*metrics, explained_variance]).detach()
