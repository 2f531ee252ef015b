"""Play the champion against OpenSpiel's ISMCTS on duplicate decks, for docs/leaderboard.md.

Usage: python benchmarks/ismcts.py [NUM_DECKS]
"""

import sys
from functools import lru_cache, partial
from random import Random
from time import process_time
from typing import Any

import numpy as np
import pyspiel
from joblib import Parallel, delayed
from open_spiel.python.algorithms.ismcts import ISMCTSBot
from open_spiel.python.algorithms.mcts import RandomRolloutEvaluator
from publishing import publish_tables

from steal_pile_agents import load
from steal_pile_agents.tournament.report import format_duration
from steal_pile_agents.utils.intervals import Estimate
from steal_pile_agents.utils.tables import TextTable
from steal_pile_env import openspiel
from steal_pile_env.chance import write_stock

NUM_SIMULATIONS = 1000
MAX_CURRENT_DEAL_ACTIONS = 15  # eight cards dealt and seven played


class FastRandomState(Random):
    """Implement NumPy's `choice` and `randint` without the overhead that doubles ISMCTS's time."""

    def choice(self, items: Any, p: Any = None) -> Any:
        return self.choices(range(items) if isinstance(items, int) else items, p)[0]

    def randint(self, high: int) -> int:
        return self.randrange(high)


class CompiledRolloutEvaluator(RandomRolloutEvaluator):
    """Run the uniform random rollouts on the compiled engine, which halves ISMCTS's time."""

    def evaluate(self, state: Any) -> Any:
        game = state.chance_game.game.copy(shares_rng=True)
        rng = self._random_state
        stock = [
            rank
            for rank, count in enumerate(state.chance_game.remaining_counts)
            for _ in range(count)
        ]
        write_stock(game, game.rules.num_cards - len(stock), rng.sample(stock, len(stock)))
        while not game.done:
            legal_actions = game.observe()[1].nonzero()[0].tolist()
            game.step(legal_actions[rng.randint(len(legal_actions))])
        return game.returns


def resample_state(rng: Random, state: Any, player: int) -> Any:
    """Do what `resample_from_infostate` does, but cache the replay of the earlier deals."""
    history = state.chance_game.resample_history(player, rng)
    sampled_state = replay_history(tuple(history[:-MAX_CURRENT_DEAL_ACTIONS])).clone()
    for action in history[-MAX_CURRENT_DEAL_ACTIONS:]:
        sampled_state.apply_action(action)
    return sampled_state


@lru_cache(maxsize=1)
def replay_history(history: tuple[int, ...]) -> Any:
    state = pyspiel.load_game(openspiel.NAME).new_initial_state()
    for action in history:
        state.apply_action(action)
    return state


def measure_game_against_ismcts(seed: int, champion_seat: int) -> tuple[float, float, float]:
    """Return the champion's win share, and the CPU seconds per move of the champion and ISMCTS."""
    game = pyspiel.load_game(openspiel.NAME)
    champion = load("champion")
    chance_rng = Random(seed)
    bot_rng = FastRandomState(f"bot {seed}")
    champion_rng = np.random.default_rng(seed)
    evaluator = CompiledRolloutEvaluator(1, bot_rng)
    bot = ISMCTSBot(game, evaluator, 2**0.5, NUM_SIMULATIONS, random_state=bot_rng)
    bot.set_resampler(partial(resample_state, bot_rng))
    state = game.new_initial_state()
    cpu_seconds = np.zeros(2)  # champion, ISMCTS
    while not state.is_terminal():
        if state.is_chance_node():
            outcomes, probabilities = zip(*state.chance_outcomes(), strict=True)
            state.apply_action(chance_rng.choices(outcomes, probabilities)[0])
            continue
        start = process_time()
        is_bot_turn = state.current_player() != champion_seat
        if is_bot_turn:
            action = bot.step(state)
        else:
            observation, mask = state.observe(champion_seat)
            action = champion(observation[None], mask[None], champion_rng)[0]
        cpu_seconds[int(is_bot_turn)] += process_time() - start
        state.apply_action(action)
    return (state.returns()[champion_seat] + 1) / 2, *cpu_seconds / game.rules.moves_per_player


def benchmark_ismcts(num_decks: int) -> None:
    results = Parallel(-1, "multiprocessing", verbose=5)(
        delayed(measure_game_against_ismcts)(seed, seat)
        for seed in range(num_decks)
        for seat in (0, 1)
    )
    win_shares, champion_seconds, ismcts_seconds = np.array(results).T
    win_share = Estimate.from_values(win_shares.reshape(num_decks, 2).mean(axis=1))
    row = [
        f"{win_share}",
        str(len(results)),
        format_duration(champion_seconds.mean()),
        format_duration(ismcts_seconds.mean()),
    ]
    header = ["champion's win share", "games", "champion, per move", "ISMCTS, per move"]
    title = f"ISMCTS with {NUM_SIMULATIONS:,} simulations"
    publish_tables("leaderboard.md", "ismcts", TextTable(title, header, [row]))


if __name__ == "__main__":
    benchmark_ismcts(int(sys.argv[1]) if sys.argv[1:] else 200)
