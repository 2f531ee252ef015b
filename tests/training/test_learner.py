"""One update of a learner: its rollouts, minibatches, schedules and opponents."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from sb3_contrib.common.maskable.distributions import MaskableCategorical

from helpers import create_untrained_policy, first_legal_policy
from steal_pile_agents import load
from steal_pile_agents.training.factories import create_learner
from steal_pile_agents.training.league import League, LeagueOpponent
from steal_pile_agents.training.ppo import METRIC_NAMES, compute_loss
from steal_pile_agents.training.rollouts import RolloutBatch, is_decision
from steal_pile_agents.training.settings import Settings
from steal_pile_env import IllegalActionError, Rules

RULES = Rules(3)
SMALL_RULES = Rules(num_ranks=4)
ALGORITHMS = "self-play-ppo", "maskable-ppo"


def run_update(opponent=None, **settings):
    """Return the weights after one update against `opponent`, or in self-play."""
    league = League([LeagueOpponent("mine", opponent, 0.5)] if opponent else [], fixed_fraction=1)
    policy = create_untrained_policy(SMALL_RULES)
    learner = create_learner(policy, league, Settings(envs=16, **settings))
    learner.update(np.random.SeedSequence(0), 0)
    return learner.snapshot_policy().weights


def test_collect_rollouts_returns_only_learner_seats():
    opponent = LeagueOpponent("first legal", first_legal_policy, 0.5)
    champion, league = load("champion", RULES), League([opponent], fixed_fraction=600 / 610)
    learner = create_learner(champion, league, Settings(gae_lambda=1))
    batch, _ = learner.collector.collect_rollouts(610, np.random.default_rng(0))
    turn_count = 12  # of a seat's 16, without the last of each hand
    seats = champion.architecture.layout.field(batch.observations.T.numpy(), "seat")
    expected = np.repeat([0, 1, 2], (200 + 10) * turn_count)
    assert seats.ravel().tolist() == expected.tolist()
    returns = batch.returns.view(3, turn_count, -1)[..., :200]  # without the 10 of self-play
    win_share = float((2 * returns.mean() + 1) / 3)
    assert opponent.learner_win_share == pytest.approx(0.8 * 0.5 + 0.2 * win_share)
    assert win_share > 0.55


def test_rollout_log_probs_and_values_match_module_and_sb3():
    learner = create_learner(load("champion", RULES), League([], 0), Settings())
    batch, _ = learner.collector.collect_rollouts(10, np.random.default_rng(0))
    batch = batch.take(is_decision(batch.masks).nonzero()[:, 0])
    logits, values = learner.module(batch.observations.T)
    distribution = MaskableCategorical(logits=logits, masks=batch.masks.T, validate_args=False)
    expected = values, distribution.log_prob(batch.actions)
    torch.testing.assert_close((batch.values, batch.log_probs), expected, atol=1e-4, rtol=0)
    _, metrics = compute_loss(learner.module, batch, torch.tensor([0.2, 1, 0]))
    entropy_loss = metrics[METRIC_NAMES.index("entropy_loss")]
    torch.testing.assert_close(entropy_loss, -distribution.entropy().mean(), atol=1e-4, rtol=0)
    assert (batch.masks.sum(dim=0) > 1).all()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_learning_rate_and_ent_coef_anneal_with_progress(algorithm):
    settings = Settings(envs=8, learning_rate=0.004, entropy=0.16, entropy_fall=16)
    step_sizes, ent_coefs = [], []
    for progress in 0, 0.75, 1:
        policy = create_untrained_policy(RULES)
        learner = create_learner(policy, League([], 0), replace(settings, algorithm=algorithm))
        losses = learner.update(np.random.SeedSequence(0), progress).losses
        bias = learner.snapshot_policy().weights["value.bias"]
        step_sizes.append(abs(bias - policy.weights["value.bias"])[0])
        entropy_term = losses["loss"] - losses["policy_gradient_loss"] - 3 * losses["value_loss"]
        ent_coefs.append(losses["ent_coef"])
        assert entropy_term / losses["entropy_loss"] == pytest.approx(losses["ent_coef"], abs=1e-5)
    assert ent_coefs == pytest.approx([0.16, 0.02, 0.01])
    # The size of Adam's first step equals the learning rate.
    assert step_sizes == pytest.approx([0.004, 0.001, 0], abs=1e-5)


@pytest.mark.parametrize(("move_count", "minibatch_count"), [(60, 6), (67, 6), (7, 1)])
def test_each_epoch_covers_moves_once_in_equal_minibatches(move_count, minibatch_count):
    learner = create_learner(create_untrained_policy(RULES), League([], 0), Settings(epochs=2))
    minibatches = []

    def record_minibatch(*columns):
        assert all((column == columns[2]).all() for column in columns)
        minibatches.append(columns[2])
        return torch.zeros(len(METRIC_NAMES))

    learner._take_gradient_step = record_minibatch
    indices = torch.arange(move_count)
    learner.optimize(RolloutBatch(*[indices.expand(2, -1)] * 2, *[indices] * 4), batch_size=10)
    assert len(minibatches) == 2 * minibatch_count
    for epoch in torch.stack(minibatches).view(2, -1):
        # Equal shapes leave out fewer moves than there are minibatches.
        assert move_count - minibatch_count < len(epoch) == len(epoch.unique())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("setting", [{"clip_range": 0.001}, {"vf_coef": 0.1}], ids=str)
def test_loss_setting_changes_weights(algorithm, setting):
    default, changed = (run_update(algorithm=algorithm, epochs=3, **x) for x in ({}, setting))
    assert (default["score.weight"] != changed["score.weight"]).any()


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("action", [None, -1, 4], ids=["not in hand", "negative", "too large"])
def test_illegal_action_error_names_opponent(algorithm, action):
    def illegal_policy(observation, mask, rng):
        return mask.argmin(axis=1) if action is None else np.full(len(mask), action)

    with pytest.raises(IllegalActionError, match=r"'mine' played illegally.*It was move \d"):
        run_update(illegal_policy, algorithm=algorithm)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_opponent_writing_to_its_inputs_does_not_change_weights(algorithm):
    def overwriting_policy(observation, mask, rng):
        actions = first_legal_policy(observation, mask, rng)
        observation[:], mask[:] = 0, False
        return actions

    expected = run_update(first_legal_policy, algorithm=algorithm)
    np.testing.assert_equal(run_update(overwriting_policy, algorithm=algorithm), expected)
