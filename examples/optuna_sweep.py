"""Tune the trainer with Optuna, and prune trials whose learning curve is below the median.

python examples/optuna_sweep.py [TRIALS]    (needs the train extra, and pip install optuna)
"""

import sys
from functools import partial
from tempfile import TemporaryDirectory

import optuna

from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_env import Rules


def run_trial(trial, steps):
    """Return the final win share against greedy. It selects the trial, so it is biased upward."""
    settings = Settings(
        steps=steps,
        learning_rate=trial.suggest_float("learning_rate", 1e-4, 5e-2, log=True),
        entropy=trial.suggest_float("entropy", 0.01, 1, log=True),
        gae_lambda=trial.suggest_float("gae_lambda", 0, 1),
    )
    win_shares = []

    def report_evaluation(update):
        if update.has_new_evaluation:
            win_shares.append(update.evaluation.win_share)
            trial.report(win_shares[-1], update.evaluation.steps)
            if trial.should_prune():
                raise optuna.TrialPruned

    with TemporaryDirectory() as directory:
        train(Run.new(directory, Rules(), settings), report_evaluation)
    return win_shares[-1]


def run_study(num_trials=12, steps=500_000):
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(n_startup_trials=4, seed=0),
        pruner=optuna.pruners.MedianPruner(n_startup_trials=3, n_warmup_steps=steps // 5),
    )
    study.optimize(partial(run_trial, steps=steps), n_trials=num_trials)
    return study


if __name__ == "__main__":
    print(run_study(*map(int, sys.argv[1:2])).best_params)
