"""Action sampling, lambda-returns and rollouts on both engines."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from helpers import PARTNERS, create_untrained_policy, format_rules_id
from steal_pile_agents import load
from steal_pile_agents.networks.modules import create_module
from steal_pile_agents.training.device_games import NumbaGames, TensorGames
from steal_pile_agents.training.devices import configure_torch
from steal_pile_agents.training.factories import create_learner
from steal_pile_agents.training.league import League, LeagueOpponent
from steal_pile_agents.training.rollouts import (
    Assignment,
    NetworkActor,
    compute_baseline_logits,
    compute_lambda_returns,
    is_decision,
    play_games,
    sample_actions,
)
from steal_pile_agents.training.settings import Settings
from steal_pile_env import Games, Rules
from steal_pile_env.game import shuffle_decks

LARGEST_UNIFORM = 1 - 2**-24  # in float32


def sample_from_logits(logits, masks, uniforms, temperature=1.0):
    outputs = logits, torch.zeros(len(logits))
    return sample_actions(lambda _: outputs, temperature, None, masks, uniforms)[:2]


def play_on_both_engines(rules, reward, gae_lambda):
    """Return the finished `Games`, and the results of `play_games` on it and on `TensorGames`."""
    rng = np.random.default_rng(0)
    decks = shuffle_decks(rules.num_cards, 16, rng)
    uniforms = torch.from_numpy(rng.random((rules.num_moves, 16), np.float32))
    sample = partial(sample_actions, create_module(create_untrained_policy(rules)), 1.0)
    actor = NetworkActor(sample, rules, "summary", uniforms)
    seats = [[Assignment(actor, None, is_learner=True)]] * rules.num_players
    games = Games(rules, 16, reward=reward)
    games.reset_unchecked(decks.copy())
    engines = NumbaGames(games), TensorGames(rules, torch.from_numpy(decks), lambda x: x)
    return games, [play_games(x, seats, reward, gae_lambda) for x in engines]


def test_lambda_returns_ignore_values_of_forced_moves():
    rewards = torch.tensor([[0.0], [1], [2], [4]])
    values = torch.tensor([[9.0], [8], [100], [16]])
    is_forced = torch.tensor([[False], [False], [True], [False]])
    returns = compute_lambda_returns(rewards, values, is_forced, 0.25)
    assert returns[:, 0].tolist() == [10, 16, 15, 4]


@pytest.mark.parametrize(("temperature", "expected"), [(1, [0.75, 0.25]), (0.5, [0.9, 0.1])])
def test_sample_actions_follows_probabilities_of_legal_actions(temperature, expected):
    logits = torch.tensor([9.0, 3, 9, 1, 9]).log().expand(8000, -1)
    masks = torch.tensor([False, True, False, True, False]).expand(8000, -1)
    actions, log_probs = sample_from_logits(logits, masks, torch.arange(8000) / 8000, temperature)
    probabilities = torch.tensor([0, expected[0], 0, expected[1], 0])
    frequencies = actions.bincount(minlength=5) / 8000
    torch.testing.assert_close(frequencies, probabilities, atol=0, rtol=0.005)
    torch.testing.assert_close(log_probs.exp(), probabilities[actions])


@pytest.mark.parametrize("uniform", [0, 0.5, LARGEST_UNIFORM])
@pytest.mark.parametrize("scale", [1, 1000, torch.nan])
def test_sample_actions_is_legal_for_extreme_inputs(uniform, scale):
    masks = (torch.arange(1, 64)[:, None] >> torch.arange(6) & 1).bool().repeat(20, 1)
    logits = scale * torch.randn(masks.shape, generator=torch.Generator().manual_seed(0))
    actions, log_probs = sample_from_logits(logits, masks, torch.full((len(masks),), uniform))
    assert masks.gather(1, actions[:, None]).all()
    assert log_probs.isfinite().all() or np.isnan(scale)


@pytest.mark.parametrize("logit", [-torch.inf, -1e9, torch.inf])
def test_sample_actions_is_legal_for_diverged_logits(logit):
    """The engines do not validate the actions."""
    masks = torch.tensor([[False, True, True]])
    actions, _ = sample_from_logits(torch.full((1, 3), logit), masks, torch.tensor([0.5]))
    assert masks[0, actions]


@pytest.mark.parametrize("reward", ["win", "cards"])
@pytest.mark.parametrize(
    "rules",
    [Rules(3, 5, leftovers="last_capturer"), PARTNERS.replace_options(num_ranks=6, hand_size=3)],
    ids=format_rules_id,
)
def test_tensor_and_numba_engines_give_same_batch(rules, reward):
    _, (expected, actual) = play_on_both_engines(rules, reward, 0.35)
    torch.testing.assert_close(actual, expected)
    assert actual[1] == is_decision(actual[0].masks).sum() > 0


@pytest.mark.parametrize("reward", ["win", "cards"])
def test_return_of_first_move_is_final_return_with_lambda_1(reward):
    games, ((batch, _), _) = play_on_both_engines(Rules(3, 5), reward, 1.0)
    np.testing.assert_allclose(batch.returns[:16], games.returns[:, 0], atol=1e-5)


@pytest.mark.parametrize("name", ["random", "greedy", "counting"])
@pytest.mark.parametrize(
    "rules", [Rules(), Rules(3, capture="one", own_pile="add"), PARTNERS], ids=format_rules_id
)
def test_baseline_has_same_probabilities_on_tensors(name, rules):
    policy, games, rng = load(name, rules), Games(rules, 50, seed=0), np.random.default_rng(0)
    games.reset()
    while not games.done:
        observation, mask = games.observe()
        logits, _ = compute_baseline_logits(policy, torch.from_numpy(observation))
        expected = policy.probabilities(observation, mask)
        np.testing.assert_allclose(logits.softmax(dim=1), expected, atol=1e-6)
        games.step(policy(observation, mask, rng))


def test_pool_members_that_share_a_module_play_with_their_own_weights(monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    champion = load("champion", Rules())
    untrained = replace(champion, weights={x: 0 * y for x, y in champion.weights.items()})
    learner = create_learner(champion, league := League([], 0, 1.0), Settings(compile="on"))
    win_shares = []
    for policy in untrained, champion:
        league.pool = [opponent := LeagueOpponent("snapshot", policy, 0.0)]
        with configure_torch(learner.device, 1, seed=0):
            learner.collector.collect_rollouts(400, np.random.default_rng(0))
        win_shares.append(opponent.learner_win_share / 0.2)
    assert win_shares == pytest.approx([0.77, 0.5], abs=0.07)
