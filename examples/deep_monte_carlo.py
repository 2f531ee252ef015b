"""Deep Monte Carlo (Zha et al. 2021): regress Q-values on the returns of self-play episodes.

Usage: python examples/deep_monte_carlo.py [SEED]    (requires the train extra)
"""

import sys

import numpy as np
import torch

from steal_pile_agents import arena
from steal_pile_agents.networks.modules import RankNetwork
from steal_pile_env import Games, Layout, Rules, trajectories

RULES = Rules()
NUM_UPDATES = 300
NUM_GAMES = 512  # per update
MINIBATCH_SIZE = 2048
LEARNING_RATE = 3e-3
EPSILON = 0.1
TIE_BREAK_TEMPERATURE = 0.002  # a near-argmax that splits probability between tied actions


class EpsilonGreedyPolicy:
    def __init__(self, network, layout, epsilon):
        self.network = network
        self.epsilon = epsilon
        self.observation = layout.observation

    def __call__(self, observation, mask, rng):
        # Gumbel-max sampling, so that all randomness comes from `rng`.
        log_probs = torch.tensor(self.probabilities(observation, mask)).log().numpy()
        return (log_probs + rng.gumbel(size=mask.shape)).argmax(axis=1)

    @torch.no_grad()
    def probabilities(self, observation, mask):
        """Return the action probabilities, which exact exploitability requires."""
        advantages, _ = self.network(torch.tensor(observation))
        advantages = advantages.masked_fill(~torch.tensor(mask), -np.inf)
        greedy_probs = (advantages / TIE_BREAK_TEMPERATURE).softmax(1).numpy()
        uniform_probs = mask / mask.sum(1, keepdims=True)
        return greedy_probs + self.epsilon * (uniform_probs - greedy_probs)


def build_batch(trajectory):
    """Return the observations, actions and Monte Carlo returns of one seat's unforced moves."""
    returns = trajectory.rewards[::-1].cumsum(axis=0)[::-1]
    arrays = trajectory.observations, trajectory.actions, returns
    return [torch.tensor(array[~trajectory.forced]) for array in arrays]


def compute_loss(network, observations, actions, returns):
    advantages, values = network(observations)
    q_values = values + advantages.gather(1, actions[:, None])[:, 0]  # Q(s, a) = V(s) + A(s, a)
    return ((q_values - returns) ** 2).mean()


def run_training_loop(network, games, progress_schedule):
    """Run one update per item of `progress_schedule`, the completed fraction of training."""
    optimizer = torch.optim.Adam(network.parameters())
    for progress in progress_schedule:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - progress)
        policy = EpsilonGreedyPolicy(network, games.layout, EPSILON)
        seat_batches = map(build_batch, trajectories(games, policy))
        batch = [torch.cat(tensors) for tensors in zip(*seat_batches, strict=True)]
        batch_size = len(batch[0])
        num_minibatches = max(1, batch_size // MINIBATCH_SIZE)
        for indices in torch.randperm(batch_size).tensor_split(num_minibatches):
            loss = compute_loss(network, *(tensor[indices] for tensor in batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def train(seed, num_updates=NUM_UPDATES):
    """Train a network by self-play, and return its greedy policy."""
    torch.manual_seed(seed)
    layout = Layout(RULES)
    network = RankNetwork(layout)
    run_training_loop(network, Games(RULES, NUM_GAMES, seed), np.arange(num_updates) / num_updates)
    return EpsilonGreedyPolicy(network, layout, epsilon=0)


def learn(trial):
    """Train on a suite task. This is the entry point for `steal-pile suite run`."""
    torch.manual_seed(trial.seed)
    network = RankNetwork(trial.layout)
    trial.submit(EpsilonGreedyPolicy(network, trial.layout, epsilon=0))
    run_training_loop(network, trial.games(NUM_GAMES), trial.progress())


if __name__ == "__main__":
    torch.set_num_threads(1)
    seed = int(sys.argv[1]) if sys.argv[1:] else 0
    entrants = {"dmc": train(seed), "greedy": "greedy", "champion": "champion"}
    print(arena(entrants, RULES, tables="first")["cross_table"]["dmc"])
