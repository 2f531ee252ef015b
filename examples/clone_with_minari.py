"""Behavior cloning: record the champion's games as a Minari dataset, and train a network on it.

Usage: python examples/clone_with_minari.py [SEED]
Requires the train extra and "minari[create,hdf5]".
"""

import os
import sys
import tempfile

import gymnasium
import minari
import numpy as np
import torch

from steal_pile_agents import arena, load
from steal_pile_agents.networks.modules import RankNetwork
from steal_pile_env import Layout, Rules

DATASET_ID = "steal-pile/champion-v0"
NUM_GAMES = 1000
NUM_EPOCHS = 40
MINIBATCH_SIZE = 256
LEARNING_RATE = 5e-3


def record_dataset(seed, num_games):
    env = minari.DataCollector(
        gymnasium.make("StealPile-v0", opponent="champion"), record_infos=True
    )
    champion = load("champion")
    rng = np.random.default_rng(seed)
    for _ in range(num_games):
        observation, info = env.reset(seed=int(rng.integers(2**62)))
        terminated = False
        while not terminated:
            action = champion(observation[None], info["action_mask"][None], rng)[0]
            observation, _, terminated, _, info = env.step(action)
    env.create_dataset(
        DATASET_ID, algorithm_name="champion", description="The champion against itself."
    )
    env.close()


def clone_behavior(seed):
    """Fit a network to the dataset's actions, and return its greedy policy."""
    # Drop each episode's terminal observation, which has no action.
    episodes = [
        (episode.observations[:-1], episode.infos["action_mask"][:-1], episode.actions)
        for episode in minari.load_dataset(DATASET_ID)
    ]
    observations, masks, actions = (
        torch.tensor(np.concatenate(arrays)) for arrays in zip(*episodes, strict=True)
    )
    torch.manual_seed(seed)
    network = RankNetwork(Layout(Rules()))
    optimizer = torch.optim.Adam(network.parameters(), LEARNING_RATE)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, NUM_EPOCHS)
    for _ in range(NUM_EPOCHS):
        for indices in torch.randperm(len(actions)).split(MINIBATCH_SIZE):
            logits = network(observations[indices])[0].masked_fill(masks[indices] == 0, -1e4)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(logits, actions[indices]).backward()
            optimizer.step()
        scheduler.step()

    @torch.no_grad()
    def select_actions(observation, mask, rng):
        return np.where(mask, network(torch.tensor(observation))[0], -np.inf).argmax(axis=1)

    return select_actions


def train(seed, num_games=NUM_GAMES):
    """Record `num_games` games in a temporary dataset, and return the cloned policy."""
    with tempfile.TemporaryDirectory() as dataset_directory:
        os.environ["MINARI_DATASETS_PATH"] = dataset_directory  # remove to keep the dataset
        record_dataset(seed, num_games)
        return clone_behavior(seed)


if __name__ == "__main__":
    torch.set_num_threads(1)
    seed = int(sys.argv[1]) if sys.argv[1:] else 0
    entrants = {"clone": train(seed), "greedy": "greedy", "champion": "champion"}
    print(arena(entrants, tables="first")["cross_table"]["clone"])
