"""Parsing of positions, including the sampling of unknown pile contents."""

import numpy as np
import pytest

from helpers import SOME_RULES, create_batch_at_turn, format_rules_id
from steal_pile_agents import load
from steal_pile_agents.analysis.move_evaluation import MoveEvaluator
from steal_pile_agents.analysis.position_parser import parse_position
from steal_pile_env import Games, Layout, Rules
from steal_pile_env.cards import RANKS, format_rank_counts


def format_position(layout, observation):
    """Return the arguments of `parse_position`: hand, table, piles, seen and last capturer."""
    fields = layout.split(observation)
    piles = zip(fields["tops"].T, fields["pile_sizes"], strict=True)
    piles_text = " ".join(f"{RANKS[top.argmax()]}:{size}" if size else "-" for top, size in piles)
    covered_counts = fields["seen"] - fields["table"] - fields["tops"].sum(axis=1)
    hand_text, table_text, seen_text = (
        format_rank_counts(counts).replace("none", "")
        for counts in (fields["hand"], fields["table"], covered_counts)
    )
    last_capturer = int(fields["last_capturer"].argmax()) if fields["last_capturer"].any() else None
    return hand_text, table_text, piles_text, seen_text, last_capturer


def parse_with_random_policy(rules, *position, num_samples=20):
    policy = load("random", rules)
    rng = np.random.default_rng(0)
    return parse_position(rules, *position, policy=policy, num_samples=num_samples, rng=rng)


@pytest.mark.parametrize("rules", SOME_RULES, ids=format_rules_id)
def test_formatted_observation_round_trips(rules):
    layout = Layout(rules)
    for turn in range(0, rules.num_moves, 5):
        observation = create_batch_at_turn(rules, turn, num_games=1, seed=turn).observe()[0][0]
        expected = layout.split(observation)
        *visible_texts, full_seen_text, last_capturer = format_position(layout, observation)
        for seen_text in full_seen_text, "":
            actual = layout.split(
                parse_with_random_policy(rules, *visible_texts, seen_text, last_capturer)
            )
            unknown_fields = {"played", "passed"} | (set() if seen_text else {"seen"})
            for name in expected.keys() - unknown_fields:
                assert (actual[name] == expected[name]).all(), name
            assert (actual["seen"].sum(axis=1) == expected["seen"].sum()).all()
            assert (actual["seen"] + actual["hand"] <= 4).all()


@pytest.mark.parametrize("seen_text", ["", "K K"])
def test_three_card_pile_contains_single_rank(seen_text):
    position = "K 9 4 5", "2 3 9 J Q", "7:20 K:3", seen_text
    observations = parse_with_random_policy(Rules(), *position, num_samples=300)
    king = 11
    assert (Layout(Rules()).field(observations, "seen")[:, king] == 3).all()


def test_determined_pile_contents_yield_single_observation():
    assert len(parse_with_random_policy(Rules(), "K 7 2", "3", "9:3 4:2")) == 1


def test_sampled_contents_of_one_pile_match_simulated_games():
    rules = Rules(num_ranks=6, hand_size=3)
    layout = Layout(rules)
    fields = layout.split(create_batch_at_turn(rules, 10, num_games=600_000).observe()[0])
    # Select the games that equal the parsed position up to a permutation of the ranks.
    top_mask = fields["tops"][:, :, 0] == 1
    is_matching = (fields["pile_sizes"] == [11, 0]).all(axis=1)
    is_matching &= (fields["hand"] * fields["table"]).sum(axis=1) == 0
    is_matching &= fields["table"].max(axis=1) == 1
    is_matching &= ((fields["hand"] + fields["table"]) * top_mask == 0).all(axis=1)
    simulated_counts = fields["seen"][is_matching]
    observations = parse_with_random_policy(rules, "2", "3 4 5", "6:11 -", num_samples=4000)
    sampled_counts = layout.field(observations, "seen")
    for actual, expected in (
        (sampled_counts[:, 4], simulated_counts[top_mask[is_matching]]),
        (sampled_counts[:, 0], simulated_counts[fields["hand"][is_matching] == 1]),
    ):
        np.testing.assert_allclose(
            np.bincount(actual, minlength=5) / len(actual),
            np.bincount(expected, minlength=5) / len(expected),
            atol=0.1,
        )


def test_sampled_contents_of_two_piles_match_simulated_games():
    rules = Rules(num_ranks=6, hand_size=3)
    layout = Layout(rules)
    fields = layout.split(create_batch_at_turn(rules, 10, num_games=300_000).observe()[0])
    top_masks = fields["tops"].transpose(2, 0, 1) == 1
    is_matching = (fields["pile_sizes"] == [8, 4]).all(axis=1) & (fields["table"].max(axis=1) == 1)
    is_matching &= ((fields["hand"] + fields["table"]) * top_masks.any(axis=0) == 0).all(axis=1)
    observations = parse_with_random_policy(rules, "2", "3 4", "6:8 7:4", num_samples=3000)
    sampled_counts = layout.field(observations, "seen")
    expected = [fields["seen"][is_matching][mask[is_matching]].mean() for mask in top_masks]
    assert sampled_counts[:, 4:].mean(axis=0) == pytest.approx(expected, abs=0.25)


@pytest.mark.slow
def test_win_shares_of_parsed_positions_are_calibrated():
    rules = Rules(num_ranks=7, hand_size=3)
    evaluator = MoveEvaluator(rules, 30, has_deal_history=False)
    games = Games(rules, 150, seed=1)
    games.reset()
    while games.turn < 13:
        games.ask(evaluator.policy, games.rng)
    observations = games.observe()[0]
    games.ask(evaluator.policy, games.rng)
    predictions = []
    for observation, played_rank in zip(observations, games.get_moves()[:, -1], strict=True):
        position = format_position(games.layout, observation)[:3]
        sampled_observations = parse_position(
            rules, *position, policy=evaluator.policy, num_samples=30, rng=games.rng
        )
        predictions += [
            move.win_share.value
            for move in evaluator.evaluate_moves(sampled_observations, games.rng)
            if move.rank == played_rank
        ]
    while not games.done:
        games.ask(evaluator.policy, games.rng)
    predictions, win_shares = np.array(predictions), games.win_shares[:, 1]
    for bin_mask in predictions < 0.5, predictions >= 0.5:
        assert predictions[bin_mask].mean() == pytest.approx(win_shares[bin_mask].mean(), abs=0.1)
    assert np.mean((predictions - win_shares) ** 2) < 0.9 * win_shares.var()
