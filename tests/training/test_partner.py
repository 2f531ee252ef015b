"""A fixed partner in training, and a team of two policies in the arena."""

import json
from collections import Counter
from copy import copy
from pathlib import Path

import numpy as np
import pytest

from steal_pile_agents import arena, exploitability, load
from steal_pile_agents.policies.mixture import Team
from steal_pile_agents.training import factories
from steal_pile_agents.training.settings import Settings
from steal_pile_env import Games, Layout, Rules

RULES = Rules(4, 4, 2, teams="partners")
FLAGS = "--ranks", 4, "--hand-size", 2, "--envs", 16, "--games", 60


class SeatCounter:
    def __init__(self):
        self.counts = Counter()

    def __copy__(self):
        return self

    def __call__(self, observation, mask, rng):
        self.counts.update(Layout(RULES).field(observation, "seat").tolist())
        return mask.argmax(axis=1)


@pytest.mark.parametrize("algorithm", ["self-play-ppo", "maskable-ppo"])
@pytest.mark.parametrize(
    ("opponent", "partner_seats", "opponent_seats"), [("self", 2, 0), ("rival", 1, 2)]
)
def test_partner_fills_the_other_seat_of_each_learners_team(
    algorithm, opponent, partner_seats, opponent_seats
):
    players = {"friend": SeatCounter(), "rival": SeatCounter()}
    settings = Settings(partner="friend", opponent=opponent, envs=64, algorithm=algorithm)
    league = factories.create_league(RULES, settings, players)
    policy, settings = factories.create_initial_policy(RULES, settings)
    factories.create_learner(policy, league, settings).update(np.random.SeedSequence(0), 0)
    # The environments of MaskablePPO have begun their next game, which adds up to one move each.
    seat_counts = [x.counts.total() / (64 * RULES.moves_per_player) for x in players.values()]
    assert [*map(int, seat_counts)] == [partner_seats, opponent_seats]
    assert players["friend"].counts.keys() == {0, 1, 2, 3}


def test_command_implies_partners_and_resumes_only_with_the_same_partner(cli):
    output = cli(
        "train",
        "--partner",
        "counting",
        *FLAGS,
        "--observation",
        "visible",
        "--steps",
        1,
        "--out",
        "a",
    )
    assert "with the partner counting" in output
    saved = json.loads(Path("a/settings.json").read_text())
    assert (saved["rules"]["teams"], saved["settings"]["partner"]) == ("partners", "counting")
    assert "steps at" in cli("train", "--resume", "--out", "a", "--steps", 200, "--games", 60)
    flags = "--resume", "--out", "a", "--steps", 400, "--partner", "greedy"
    assert "another partner" in cli("train", *flags, exit_code=1)
    output = cli("train", "--partner", "greedy", "--teams", "none", exit_code=1)
    assert "requires teams='partners'" in output


def test_team_scores_the_mean_of_its_two_seat_orders():
    teams = {"tuple": ("counting", "random"), "name": "team:first=counting,second=random"}
    result = arena(teams | {"greedy": "greedy"}, RULES, games=20_000)
    shares = [
        exploitability(seats, RULES).policy_share_by_seat[seats[0] == "greedy"]
        for a, b in (("counting", "random"), ("random", "counting"))
        for seats in ([a, "greedy", b, "greedy"], ["greedy", a, "greedy", b])
    ]
    for name in teams:
        assert result["cross_table"][name]["greedy"]["value"] == pytest.approx(
            np.mean(shares), abs=0.01
        )


def test_each_game_of_a_team_has_both_members():
    def create_member(rank):
        return lambda observation, mask, rng: np.full(len(mask), rank)

    team, actions = Team(RULES, create_member(0), create_member(1)), []
    (games := Games(RULES, 4, seed=0)).reset()
    for seat in RULES.seats:
        actions.append(copy(team)(*games.observe(seat), games.rng).tolist())
    assert actions == [[0, 1, 0, 1]] * 2 + [[1, 0, 1, 0]] * 2


def test_invalid_teams_are_rejected():
    with pytest.raises(ValueError, match="needs teams='partners'"):
        arena([("greedy", "random"), "greedy"], Rules(4))
    with pytest.raises(ValueError, match="needs two policies"):
        load("team:first=greedy", RULES)
    with pytest.raises(ValueError, match="one policy for each seat"):
        exploitability("team:first=greedy,second=random", RULES)
