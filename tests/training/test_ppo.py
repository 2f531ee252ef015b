"""PPO's loss, against the formulas of sb3-contrib's `MaskablePPO.train`."""

import pytest
import torch
from sb3_contrib.common.maskable.distributions import MaskableCategorical
from stable_baselines3.common.utils import explained_variance

from steal_pile_agents.training.ppo import METRIC_NAMES, compute_loss
from steal_pile_agents.training.rollouts import RolloutBatch

CLIP_RANGE, VF_COEF, ENT_COEF = 0.15, 0.7, 0.3
MOVE_COUNT, RANK_COUNT = 64, 5


def create_inputs(is_forced):
    """Return random logits, values and a batch whose `is_forced` moves have one legal action."""
    generator = torch.Generator().manual_seed(0)
    logits = torch.randn(MOVE_COUNT, RANK_COUNT, generator=generator)
    values, old_values, returns, noise = torch.randn(4, MOVE_COUNT, generator=generator)
    order = torch.rand(MOVE_COUNT, RANK_COUNT, generator=generator).argsort(dim=1)
    masks = order < torch.where(is_forced, 1, 2 + torch.arange(MOVE_COUNT) % 3)[:, None]
    actions = order.argmin(dim=1)
    log_probs = MaskableCategorical(logits=logits, masks=masks).log_prob(actions) + 0.3 * noise
    observations = torch.zeros(1, MOVE_COUNT)
    batch = RolloutBatch(observations, masks.T, actions, log_probs, old_values, returns)
    return logits.requires_grad_(), values.requires_grad_(), batch


def compute_actual(logits, values, batch):
    """Return the metrics by name, and the gradients of the loss."""
    loss, metrics = compute_loss(
        lambda _: (logits, values), batch, torch.tensor([CLIP_RANGE, VF_COEF, ENT_COEF])
    )
    gradients = torch.autograd.grad(loss, (logits, values))
    return dict(zip(METRIC_NAMES, metrics.tolist(), strict=True)), gradients


def compute_reference_metrics(logits, values, batch):
    distribution = MaskableCategorical(logits=logits, masks=batch.masks.T)
    advantages = batch.returns - batch.values
    # SB3 applies Bessel's correction, a factor of 1.0001 at the default batch size.
    advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-8)
    log_ratios = distribution.log_prob(batch.actions) - batch.log_probs
    ratios = log_ratios.exp()
    clipped_ratios = ratios.clamp(1 - CLIP_RANGE, 1 + CLIP_RANGE)
    policy_loss = -torch.min(advantages * ratios, advantages * clipped_ratios).mean()
    value_loss = torch.nn.functional.mse_loss(batch.returns, values)
    entropy_loss = -distribution.entropy().mean()
    return {
        "loss": policy_loss + ENT_COEF * entropy_loss + VF_COEF * value_loss,
        "policy_gradient_loss": policy_loss,
        "value_loss": value_loss,
        "entropy_loss": entropy_loss,
        "approx_kl": (ratios - 1 - log_ratios).mean(),
        "clip_fraction": ((ratios - 1).abs() > CLIP_RANGE).float().mean(),
        "explained_variance": torch.tensor(
            explained_variance(batch.values.numpy(), batch.returns.numpy())
        ),
    }


def test_loss_metrics_and_gradients_match_maskable_ppo():
    logits, values, batch = create_inputs(torch.zeros(MOVE_COUNT, dtype=bool))
    metrics, gradients = compute_actual(logits, values, batch)
    expected = compute_reference_metrics(logits, values, batch)
    assert metrics == pytest.approx({name: x.item() for name, x in expected.items()}, abs=1e-5)
    assert 0.2 < metrics["clip_fraction"] < 0.8
    torch.testing.assert_close(gradients, torch.autograd.grad(expected["loss"], (logits, values)))


def test_forced_moves_have_no_weight():
    is_forced = torch.arange(MOVE_COUNT) % 4 == 0
    logits, values, batch = create_inputs(is_forced)
    metrics, gradients = compute_actual(logits, values, batch)
    indices = (~is_forced).nonzero()[:, 0]
    expected, _ = compute_actual(logits[indices], values[indices], batch.take(indices))
    assert metrics == pytest.approx(expected, abs=1e-5)
    assert not any(gradient[is_forced].any() for gradient in gradients)


def test_batch_of_only_forced_moves_has_zero_loss_and_gradients():
    metrics, gradients = compute_actual(*create_inputs(torch.ones(MOVE_COUNT, dtype=bool)))
    assert metrics["loss"] == 0
    assert not any(gradient.any() for gradient in gradients)
