"""Self-play PPO that trains on the transitions of every seat.

Usage: python examples/ppo.py [SEED]    (requires the train extra)
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

from steal_pile_agents import arena
from steal_pile_env import Games, Layout, Rules, trajectories

RULES = Rules()
NUM_UPDATES = 200
NUM_GAMES = 512  # per update
MINIBATCH_SIZE = 1024
LEARNING_RATE = 5e-3
ENT_COEF = 0.06
GAE_LAMBDA = 0.5
CLIP_COEF = 0.2


class ActorCritic(nn.Module):
    """Compute each rank's logit from its features and a pooled context, with shared weights."""

    def __init__(self, layout, width=24):
        super().__init__()
        self.layout = layout
        self.register_buffer("observation_high", torch.tensor(layout.high).float())
        context_size = width + layout.size - layout.block_size
        self.embed = nn.Linear(layout.rank_features, width)
        self.context = nn.Sequential(nn.Linear(context_size, 64), nn.ReLU(), nn.Linear(64, width))
        self.actor = nn.Linear(width, 1)
        self.critic = nn.Linear(width, 1)

    def forward(self, observations, masks, temperature=1.0):
        """Return the masked action distribution and the values for a batch of observations."""
        scaled = 2 * observations / self.observation_high
        embeddings = self.embed(self.layout.block(scaled))  # (batch, num_ranks, width)
        global_features = scaled[:, self.layout.block_size :]
        context = self.context(torch.cat([embeddings.relu().mean(1), global_features], 1))
        logits = self.actor((embeddings + context[:, None]).relu())[..., 0]
        values = self.critic(context)[:, 0]
        logits = logits.masked_fill(~masks, -1e4) / temperature
        return Categorical(logits=logits, validate_args=False), values


class SoftmaxPolicy:
    """Sample actions from `network`, and return `log_probs` and `values` as trajectory extras."""

    def __init__(self, network, temperature):
        self.network = network
        self.temperature = temperature
        self.observation = network.layout.observation

    @torch.no_grad()
    def __call__(self, observation, mask, rng):
        inputs = torch.tensor(observation), torch.tensor(mask)
        distribution, values = self.network(*inputs, self.temperature)
        # Gumbel-max sampling, so that all randomness comes from `rng`.
        perturbed_logits = distribution.logits.numpy() + rng.gumbel(size=mask.shape)
        actions = np.where(mask, perturbed_logits, -np.inf).argmax(axis=1)
        log_probs = distribution.log_prob(torch.tensor(actions))
        return actions, {"log_probs": log_probs, "values": values}

    @torch.no_grad()
    def probabilities(self, observation, mask):
        """Return the action probabilities, which exact exploitability requires."""
        inputs = torch.tensor(observation), torch.tensor(mask)
        return self.network(*inputs, self.temperature)[0].probs.numpy()


def build_batch(trajectory):
    """Return one seat's unforced transitions, with their lambda-returns and advantages."""
    values = trajectory.extras["values"]
    returns = np.zeros_like(trajectory.rewards)
    next_return = 0
    for step in reversed(range(len(returns))):
        returns[step] = trajectory.rewards[step] + next_return
        bootstrapped = GAE_LAMBDA * returns[step] + (1 - GAE_LAMBDA) * values[step]
        # The critic is not trained on forced moves, so do not bootstrap from them.
        next_return = np.where(trajectory.forced[step], returns[step], bootstrapped)
    arrays = trajectory.observations, trajectory.masks, trajectory.actions
    arrays += trajectory.extras["log_probs"], returns, returns - values
    return [torch.tensor(array[~trajectory.forced]) for array in arrays]


def compute_loss(network, observations, masks, actions, old_log_probs, returns, advantages):
    distribution, values = network(observations, masks)
    ratio = (distribution.log_prob(actions) - old_log_probs).exp()
    advantages = advantages / advantages.std()
    policy_loss = -torch.min(
        ratio * advantages, ratio.clamp(1 - CLIP_COEF, 1 + CLIP_COEF) * advantages
    )
    value_loss = 0.5 * (values - returns) ** 2
    return (value_loss + policy_loss - ENT_COEF * distribution.entropy()).mean()


def run_training_loop(network, games, progress_schedule):
    """Run one update per item of `progress_schedule`, the completed fraction of training."""
    optimizer = torch.optim.Adam(network.parameters())
    for progress in progress_schedule:
        optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - progress)
        seat_batches = map(build_batch, trajectories(games, SoftmaxPolicy(network, temperature=1)))
        batch = [torch.cat(tensors) for tensors in zip(*seat_batches, strict=True)]
        batch_size = len(batch[0])
        num_minibatches = max(1, batch_size // MINIBATCH_SIZE)
        for indices in torch.randperm(batch_size).tensor_split(num_minibatches):
            loss = compute_loss(network, *(tensor[indices] for tensor in batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def train(seed, num_updates=NUM_UPDATES):
    """Train a network by self-play, and return its policy."""
    torch.manual_seed(seed)
    network = ActorCritic(Layout(RULES))
    run_training_loop(network, Games(RULES, NUM_GAMES, seed), np.arange(num_updates) / num_updates)
    return SoftmaxPolicy(network, temperature=0.1)


def learn(trial):
    """Train on a suite task. This is the entry point for `steal-pile suite run`."""
    torch.manual_seed(trial.seed)
    network = ActorCritic(trial.layout)
    trial.submit(SoftmaxPolicy(network, temperature=0.1))
    run_training_loop(network, trial.games(NUM_GAMES), trial.progress())


if __name__ == "__main__":
    torch.set_num_threads(1)
    seed = int(sys.argv[1]) if sys.argv[1:] else 0
    entrants = {"ppo": train(seed), "greedy": "greedy", "champion": "champion"}
    print(arena(entrants, RULES, tables="first")["cross_table"]["ppo"])
