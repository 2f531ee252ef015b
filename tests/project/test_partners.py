"""`teams="partners"`, from scoring to the CLI. `ALL_RULES` covers the reference engine."""

import io
import json
from dataclasses import replace
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from helpers import (
    PARTNERS,
    STORED_DIRECTORY,
    SharedList,
    create_deck,
    create_game_after_moves,
    create_untrained_policy,
    estimate_win_share,
)
from steal_pile_agents import Expert, arena, from_text, load
from steal_pile_agents.tournament.match import list_seatings
from steal_pile_agents.training.factories import create_initial_policy
from steal_pile_agents.training.league import League, LeagueOpponent
from steal_pile_agents.training.self_play_ppo import SelfPlayPPO
from steal_pile_agents.training.settings import Settings
from steal_pile_env import Record, Rules, env, parse_cards
from steal_pile_env.cards import RANKS


def create_record(moves):
    rules = PARTNERS.replace_options(num_ranks=4, hand_size=2, table_size=8)
    deck = create_deck("2C 2D 3C 3D 3H 4C 5C 5D", "2H 5H", "3S 4D", "4H 2S", "5S 4S", num_ranks=4)
    return Record.of(rules, deck, parse_cards(moves), players=["North", "East", "South", "West"])


def test_team_total_beats_largest_single_pile():
    record = create_record("2 4 4 5 5 3 2 4")
    game, view = record.game(), record.view(0)
    assert game.pile_sizes.tolist() == [7, 4, 0, 4]
    assert (game.win_shares.tolist(), game.returns.tolist()) == ([0, 1, 0, 1], [-1, 1, -1, 1])
    assert game.leads.tolist() == [-1, 1, -1, 1]
    assert view.format_status() == "Game over: East and West win with 8 cards."
    assert "Partners: North and South have 7; East and West have 8" in view.format_board()
    assert (view.picture() != replace(view, rules=Rules(4, 4, 2, 8)).picture()).any()


def test_tie_splits_win_share_equally():
    game = create_game_after_moves(
        "2C 2D 3C 3D", ["2H", "3H", "3S", "2S"], "2 3 3 2", num_ranks=2, teams="partners"
    )
    assert game.pile_sizes.tolist() == [0, 0, 4, 4]
    assert (game.win_shares.tolist(), game.returns.tolist()) == ([0.5] * 4, [0] * 4)
    assert "share the win with 4 cards" in game.record().view(0).format_status()


def test_partners_requires_four_players():
    with pytest.raises(ValueError, match=r"four players, not 3.*--players 4"):
        Rules(3, teams="partners")


def test_record_round_trip_preserves_teams(tmp_path):
    create_record("2 4").save(tmp_path / "game.json")
    assert Record.load(tmp_path / "game.json") == create_record("2 4")


def test_record_format_1_loads_without_teams():
    assert Record.load(STORED_DIRECTORY / "record-1.json").rules.teams == "none"


def test_forfeit_applies_to_both_partners():
    aec_env = env(rules=PARTNERS)
    aec_env.reset(seed=0, options={"dealer": 3})
    with pytest.warns(UserWarning, match="forfeits"):
        aec_env.step(aec_env.last()[0]["action_mask"].argmin())
    assert list(aec_env.rewards.values()) == [-1, 1, -1, 1]


def test_gym_record_names_partner_seat():
    gym_env = gymnasium.make("StealPile-v0", rules=PARTNERS).unwrapped
    gym_env.reset(seed=0, options={"seat": 1})
    assert gym_env.record().seat_names == ("opponent 3", "learner", "opponent 1", "partner")


def test_text_prompt_describes_partner():
    prompts = SharedList()
    policy = from_text(lambda prompt: prompts.append(prompt) or "2")
    estimate_win_share(policy, "random", PARTNERS.replace_options(num_ranks=3), 2)
    assert "add their piles" in prompts[0] and "Pile (partner)" in prompts[0]


@pytest.mark.parametrize("name", ["greedy", "counting"])
@pytest.mark.parametrize(("teams", "expected_rank"), [("none", "7"), ("partners", "3")])
def test_baselines_assign_no_gain_to_partner_pile(name, teams, expected_rank):
    hands = ["7S 2C", "KD QD", "7H 3S", "JD 9D"]
    game = create_game_after_moves("7C 7D 3C 3D", hands, "7 K", teams=teams)
    observation, mask = game.observe()
    probabilities = load(name, game.rules).probabilities(observation[None], mask[None])
    assert RANKS[probabilities.argmax()] == expected_rank


def test_seatings_keep_partners_opposite():
    assert list_seatings(PARTNERS, (0, 0, 1, 1)) == [(0, 1, 0, 1), (1, 0, 1, 0)]
    assert list_seatings(PARTNERS, (0, 1, 2, 2)) == [
        (0, 2, 1, 2),
        (1, 2, 0, 2),
        (2, 0, 2, 1),
        (2, 1, 2, 0),
    ]


def test_arena_reports_team_and_mixed_partner_win_shares():
    result = arena(["counting", "greedy", "random"], PARTNERS, games=4000)
    cross_table, partners = result["cross_table"], result["partners"]
    assert [table["games"] for table in result["tables"]] == [4000] * 3
    assert cross_table["greedy"]["random"]["value"] == pytest.approx(
        1 - cross_table["random"]["greedy"]["value"]
    )
    assert (partners["against"], partners["games"]) == ("random", 8000)
    win_shares = partners["shares"]
    assert win_shares["counting"]["counting"] == cross_table["counting"]["random"]
    assert win_shares["random"]["counting"] == win_shares["counting"]["random"]
    by_partner = win_shares["counting"]
    assert 0.5 < by_partner["random"]["low"] < by_partner["random"]["high"]
    assert by_partner["random"]["high"] < by_partner["greedy"]["low"]
    assert by_partner["greedy"]["low"] < by_partner["counting"]["value"]


def test_collect_rollouts_assigns_learner_to_each_team():
    policy = create_untrained_policy(PARTNERS)
    league = League([LeagueOpponent("", load("greedy", PARTNERS), 0.5)], fixed_fraction=1)
    batch, _ = SelfPlayPPO(policy, league, Settings()).collector.collect_rollouts(
        8, np.random.default_rng(0)
    )
    seats = policy.architecture.layout.field(batch.observations.T.numpy(), "seat")
    assert seats.ravel().tolist() == np.repeat([0, 1, 2, 3], len(seats) // 4).tolist()
    assert len(seats) == 4 * 4 * 9  # Each seat has 9 unforced turns, in half of the games.


def test_expert_models_partner_with_guide():
    guide, opponent = create_untrained_policy(PARTNERS), load("greedy", PARTNERS)
    assert Expert(PARTNERS, 2, guide, opponent).bayesian_beliefs.lineup == [guide, opponent] * 2


def test_expert_rejects_guide_trained_without_teams():
    with pytest.raises(ValueError, match="guide was trained for teams=none"):
        Expert(PARTNERS, 2, create_untrained_policy(Rules(4)))


def test_run_rejects_start_policy_trained_without_teams():
    with pytest.raises(ValueError, match="trained with teams=none"):
        create_initial_policy(PARTNERS, Settings(start="champion:teams=none"))


def test_partners_champion_beats_champion_trained_without_teams():
    assert estimate_win_share("champion", "champion:teams=none", PARTNERS, 6000)["low"] > 0.52


def test_commands_accept_teams_option(cli, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("hint\n"))
    flags = "--teams", "Partners"
    output = cli("arena", "greedy", "random", *flags, "--games", 100, "--out", "a", "--keep", 1)
    assert "with the column as partner, against random" in output
    assert json.loads(Path("a/results.json").read_text())["rules"]["teams"] == "partners"
    assert "Partners: " in cli("replay", next(Path("a/games").iterdir()))
    assert "Your partner is greedy 2" in cli("play", "greedy", *flags)
    position = "--hand", "7 3 K 9", "--table", "3 5 6 8", "--samples", 30
    assert "played out by champion" in cli("advise", *position, *flags)
