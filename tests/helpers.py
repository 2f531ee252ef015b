import subprocess
import sys
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from hypothesis import strategies as st

from steal_pile_agents import arena
from steal_pile_agents.networks.architecture import BuiltinArchitecture
from steal_pile_agents.networks.policy import NetworkPolicy
from steal_pile_env import Game, Games, Layout, Rules, parse_cards, parse_deck, random_policy

STORED_DIRECTORY = Path(__file__).parent / "stored"
OBSERVATION_TYPES = "summary", "visible", "history"
HOUSE_RULES = [
    {"capture": capture, "own_pile": own_pile, "leftovers": leftovers}
    for capture, own_pile, leftovers in product(
        ["all", "one"], ["discard", "add"], ["uncounted", "last_capturer"]
    )
]
# (num_players, num_ranks, hand_size, table_size), covering short last deals, undealt cards and
# the limits of each option
GAME_SIZES = [
    *[(2, 13, 4, 4), (3, 13, 4, 4), (4, 13, 4, 4), (2, 10, 5, 3), (3, 10, 3, 0)],
    *[(4, 13, 6, 7), (2, 2, 1, 6), (3, 3, 6, 8), (4, 2, 2, 1), (2, 13, 6, 8)],
]
ALL_RULES = [Rules(*sizes, **options) for sizes in GAME_SIZES for options in HOUSE_RULES]
PARTNERS = Rules(4, teams="partners")
SOME_RULES = [*ALL_RULES[::9], ALL_RULES[-1], PARTNERS]
ALL_RULES += [
    rules.replace_options(teams="partners") for rules in ALL_RULES if rules.num_players == 4
]


@st.composite
def generate_rules(draw):
    num_players = draw(st.integers(2, 4))
    num_ranks = draw(st.integers(2, 13))
    table_size = draw(st.integers(0, min(8, 4 * num_ranks - num_players)))
    options = draw(st.sampled_from(HOUSE_RULES))
    teams = "partners" if num_players == 4 and draw(st.booleans()) else "none"
    hand_size = draw(st.integers(1, 6))
    return Rules(num_players, num_ranks, hand_size, table_size, **options, teams=teams)


def format_rules_id(rules):
    return rules.format_differences(Rules()).replace(" ", "") or "standard"


def create_deck(table, *hands, num_ranks=13):
    """Return a deck that deals the named cards to the table and to each seat's first hand."""
    cards = [
        card for card_per_seat in zip(*map(str.split, hands), strict=True) for card in card_per_seat
    ]
    return parse_deck(" ".join([table, *cards]), num_ranks)


def create_game_after_moves(table, hands, moves, **options):
    """Deal the named `table` and `hands`, play the named `moves`, and return the `Game`."""
    sizes = {"hand_size": len(hands[0].split()), "table_size": len(table.split())}
    game = Game(Rules(len(hands), **sizes, **options))
    game.reset(create_deck(table, *hands, num_ranks=game.rules.num_ranks))
    for card in parse_cards(moves):
        game.step(card.rank)
    return game


def create_batch_at_turn(rules, turn, num_games=32, seed=0, policy=random_policy, **options):
    """Return `num_games` seeded games after `policy` has played `turn` moves."""
    games = Games(rules, num_games, seed, **options)
    games.reset()
    for _ in range(turn):
        games.ask(policy, games.rng)
    return games


def reshuffle_unseen_cards(record, seat, rng):
    """Return the record's deck with the cards that `seat` has not seen permuted."""
    view = record.view(seat)
    known = {*record.deck[: record.rules.table_size], *record.moves, *view.hands[seat]}
    deck = np.array(record.deck)
    hidden_indices = [index for index, card in enumerate(record.deck) if card not in known]
    deck[hidden_indices] = rng.permutation(deck[hidden_indices])
    return deck


def first_legal_policy(observation, mask, rng):
    return mask.argmax(axis=1)


def create_untrained_policy(rules, architecture_name="ranks", observation="summary"):
    architecture = BuiltinArchitecture(rules, architecture_name, 16, observation)
    return NetworkPolicy(architecture, architecture.init_weights(np.random.default_rng(0)))


def estimate_win_share(policy, opponent, rules, num_games):
    """Return the win share of `policy` over `num_games` games, as a dict of value, low and high."""
    result = arena({"a": policy, "b": opponent}, rules, games=num_games, tables="first")
    return result["cross_table"]["a"]["b"]


class StatefulPolicy:
    """A random policy that asserts that each row is one seat of one game, with no turn skipped."""

    def __init__(self, rules):
        self.layout = Layout(rules)
        self.expected_hands = None
        self.move_count = 0

    def __call__(self, observation, mask, rng):
        assert observation.dtype == np.int8
        rules, hands = self.layout.rules, self.layout.field(observation, "hand")
        assert (self.layout.get_turn(observation) // rules.num_players == self.move_count).all()
        if self.move_count % rules.hand_size:
            assert (hands == self.expected_hands).all()
        actions = random_policy(observation, mask, rng)
        self.expected_hands = hands - np.eye(rules.num_ranks, dtype=int)[actions]
        self.move_count += 1
        return actions

    act = __call__


def run_python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, **options)


class SharedList(list):
    """A list that all copies of a policy append to."""

    def __copy__(self):
        return self


requires_gymnasium_1_4 = pytest.mark.skipif(
    tuple(map(int, gymnasium.__version__.split(".")[:2])) < (1, 4),
    reason="the test compares with Gymnasium's own classes, which behave differently before 1.4",
)


def mark_slow(values, is_slow):
    """Return `values` as test parameters, of which `make test` omits the slow ones."""
    return [pytest.param(x, marks=pytest.mark.slow) if is_slow(x) else x for x in values]
