"""Tests for the prompts, retries and concurrency of `from_text`."""

import json
import re
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from helpers import SharedList, create_batch_at_turn, create_game_after_moves
from steal_pile_agents import EntrantError, arena, from_text, mix_policies
from steal_pile_agents.tournament import report
from steal_pile_agents.utils.replies import count_replies
from steal_pile_env import Rules
from steal_pile_env.cards import RANKS


def play_turn_with_replies(game, *replies):
    """Step `game` with scripted `replies`. Return the prompts, played card and reply counts."""
    prompts = SharedList()
    reply_iterator = iter(replies)
    policy = from_text(lambda prompt: prompts.append(prompt) or next(reply_iterator), game.rules)
    with count_replies(counts := Counter()):
        game.ask(policy, np.random.default_rng(0))
    return prompts, RANKS[game.get_moves()[-1]], dict(counts)


def test_prompt_contains_rules_and_observation_but_no_hidden_cards():
    (prompt,), card, _ = play_turn_with_replies(
        create_game_after_moves("7C 3C", ["7S JD", "9H KD"], "7S", capture="one"), "king"
    )
    assert card == "K" and "J" not in prompt and "captures one table card" in prompt
    assert prompt.splitlines()[2:] == [
        "The table began with: 7 3",
        "Cards played so far, a deal between semicolons: opponent 1 7",
        "On the table now: 3",
        "Pile (you): empty",
        "Pile (opponent 1): 2 cards, 7 on top",
        "Cards not yet dealt: 46",
        "Your hand: 9 K",
        'Which card do you play? End your reply with the line "Answer: CARD", where CARD is one '
        "of: 9, K",
    ]


def test_policy_prompts_up_to_three_times_per_unforced_move():
    game = create_game_after_moves("7C 3C", ["7S JD", "9H KD"], "")
    prompts, card, counts = play_turn_with_replies(game, "pass", "K", "jack")
    assert "not just one card" in prompts[1] and "you hold no K" in prompts[2] and card == "J"
    assert counts == {"decisions": 1, "asked_again": 2, "played_at_random": 0}
    prompts, card, counts = play_turn_with_replies(game, None, "", "")
    assert len(prompts) == 3 and card in "9K" and counts["played_at_random"] == 1
    assert play_turn_with_replies(game) == ([], "7", {})


def test_arena_binds_its_rules_to_text_policy():
    prompts = SharedList()
    arena(
        [from_text(lambda prompt: prompts.append(prompt) or prompt[-1]), "random"],
        Rules(3, 4, capture="one"),
        games=1,
    )
    assert prompts and all(
        "3 players" in prompt and "one table card" in prompt for prompt in prompts
    )


def test_threads_send_prompts_concurrently():
    barrier = threading.Barrier(8, timeout=20)
    games = create_batch_at_turn(Rules(), 0, num_games=8)
    highest_ranks = 12 - games.observe()[1][:, ::-1].argmax(axis=1)
    games.ask(
        from_text(lambda prompt: (barrier.wait(), prompt.split()[-1])[1], threads=8), games.rng
    )
    assert (games.get_moves()[:, 0] == highest_ranks).all()


def test_arena_reports_retry_and_random_fallback_counts():
    rules = Rules(num_ranks=4)
    entrants = {
        "invalid": from_text(lambda prompt: ""),
        "valid": from_text(lambda prompt: prompt[-1], rules),
        "greedy": "greedy",
    }
    result = arena(entrants, rules, games=140, jobs=2)
    invalid_counts, valid_counts, greedy_counts = (
        entrant.get("answers") for entrant in result["entrants"]
    )
    assert (
        invalid_counts["played_at_random"]
        == invalid_counts["decisions"]
        == invalid_counts["asked_again"] / 2
        > 700
    )
    assert (valid_counts["played_at_random"], valid_counts["asked_again"], greedy_counts) == (
        0,
        0,
        None,
    )
    assert [row[-1] for row in report.create_tables(result)[-1].rows] == ["100.0%", "0.0%"]


def test_non_string_reply_raises_entrant_error():
    with pytest.raises(EntrantError, match="must return str or None, got dict"):
        arena([from_text(lambda prompt: {"text": "K"}), "greedy"])


def test_arena_reports_counts_of_a_text_policy_inside_another_policy():
    mixture = mix_policies([from_text(lambda prompt: ""), "greedy"], rules=Rules(num_ranks=4))
    counts = arena([mixture, "random"], Rules(num_ranks=4), games=60)["entrants"][0]["answers"]
    assert counts["played_at_random"] == counts["decisions"] > 0


@pytest.mark.parametrize(
    "command",
    [
        "analyze silent:policy --games 600 --jobs 2 --out analysis",
        "train --opponent silent:policy --steps 1 --envs 8 --width 8 --games 60",
        "play silent:policy --seat 1 --seed 0",
    ],
)
def test_commands_report_moves_played_at_random(cli, monkeypatch, command):
    Path("silent.py").write_text(
        "from steal_pile_agents import from_text\npolicy = from_text(ascii)"
    )
    monkeypatch.setattr("builtins.input", lambda prompt: "quit")
    output = cli(*command.split(), "--ranks", 3)
    (count,) = re.findall(r"decisions (\S+), asked_again \S+, played_at_random \1\n", output)
    if "analyze" in command:
        saved = json.loads(Path("analysis/analysis.json").read_text())
        assert f"{saved['answers']['played_at_random']:,}" == count and "100.0%" in output


def test_batched_function_gets_all_prompts_and_then_only_the_retries():
    batches = SharedList()

    def ask(prompts):
        batches.append(prompts)
        return [None if index % 2 else prompt.split()[-1] for index, prompt in enumerate(prompts)]

    games = create_batch_at_turn(Rules(), 0, num_games=8)
    highest_ranks = 12 - games.observe()[1][:, ::-1].argmax(axis=1)
    with count_replies(counts := Counter()):
        games.ask(from_text(ask, batched=True), games.rng)
    assert [*map(len, batches)] == [8, 4, 2] and batches[2][1].startswith(batches[0][7])
    assert (games.get_moves()[:7, 0] == highest_ranks[:7]).all()
    assert counts == {"decisions": 8, "asked_again": 6, "played_at_random": 1}


@pytest.mark.parametrize("ask", [lambda prompts: "K", lambda prompts: prompts[1:]])
def test_batched_function_must_return_a_reply_for_each_prompt(ask):
    with pytest.raises(EntrantError, match=r"must return a list of \d+ replies"):
        arena([from_text(ask, batched=True), "greedy"], games=60)
