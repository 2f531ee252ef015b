"""Policy-space response oracles (Lanctot et al. 2017) with exact best responses, on 12 cards.

Usage: python examples/psro.py [ITERATIONS]    (saves psro.png)

The arena estimates the population's payoffs, so sampling error limits how low the curve can go.
"""

import sys

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import linprog

from steal_pile_agents import arena, compute_best_response, load, mix_policies
from steal_pile_env import Rules

RULES = Rules(num_ranks=3, hand_size=2, table_size=2)
NUM_GAMES = 10_000  # for each pair of policies


def solve_meta_game(payoffs):
    """Return the weights whose worst payoff against any member is highest."""
    size = len(payoffs)
    result = linprog(
        -np.eye(size + 1)[-1],  # the variables are the weights, then that worst payoff
        A_ub=np.column_stack([-payoffs.T, np.ones(size)]),
        b_ub=np.zeros(size),
        A_eq=[[1] * size + [0]],
        b_eq=[1],
        bounds=[(0, None)] * size + [(None, None)],
    )
    return result.x[:size].clip(0)


def run_psro(num_iterations, num_games=NUM_GAMES):
    """Return the best response's win share against each iteration's mixture."""
    population, payoffs, curve = [load("random", RULES)], np.zeros((1, 1)), []
    for iteration in range(num_iterations):
        response = compute_best_response(mix_policies(population, solve_meta_game(payoffs)), RULES)
        curve.append(response.share)
        print(f"iteration {iteration}: a best response wins {response.share:.4f}", flush=True)
        payoffs = np.pad(payoffs, (0, 1))
        for index, member in enumerate(population):
            result = arena({"new": response, "old": member}, RULES, games=num_games)
            payoffs[-1, index] = result["cross_table"]["new"]["old"]["value"] - 0.5
        payoffs[:, -1] = -payoffs[-1]
        population.append(response)
    return curve


if __name__ == "__main__":
    win_shares = run_psro(int(sys.argv[1]) if len(sys.argv) > 1 else 20)
    figure = Figure(layout="constrained")
    axes = figure.subplots()
    axes.semilogy(np.array(win_shares) - 0.5, marker="o")
    axes.set(xlabel="iteration", ylabel="best response's win share - 0.5")
    figure.savefig("psro.png")
