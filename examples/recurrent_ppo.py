"""Self-play recurrent PPO on the `visible` observation, compared with a feedforward ablation.

Usage: python examples/recurrent_ppo.py [SEED]    (requires the train extra)
"""

import sys

import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

from steal_pile_agents import arena
from steal_pile_env import Games, Layout, Rules, trajectories

RULES = Rules()
NUM_UPDATES = 300
NUM_GAMES = 256  # per update
MINIBATCH_SIZE = 32  # in complete episodes
LEARNING_RATE = 8e-3
ENT_COEF = 0.05
GAE_LAMBDA = 0.5
CLIP_COEF = 0.2


class RecurrentActorCritic(nn.Module):
    """Keep a gated hidden state for each rank, with weights shared across ranks.

    With `is_recurrent=False` the forget gate is 0, so no state carries over between steps.
    """

    def __init__(self, layout, is_recurrent=True, hidden_size=8, width=24):
        super().__init__()
        self.layout = layout
        self.is_recurrent = is_recurrent
        self.hidden_size = hidden_size
        self.gates = nn.Linear(layout.rank_features, 2 * hidden_size)
        self.embed = nn.Linear(layout.rank_features + hidden_size, width)
        context_size = width + layout.size - layout.block_size
        self.context = nn.Sequential(nn.Linear(context_size, 64), nn.ReLU(), nn.Linear(64, width))
        self.actor = nn.Linear(width, 1)
        self.critic = nn.Linear(width, 1)

    def forward(self, observations, masks, hidden_state=0, temperature=1):
        """Return the action distribution, values and last hidden state for (steps, batch, ...)."""
        layout = self.layout
        rank_features = layout.block(observations).float()
        global_features = (2 * observations / torch.tensor(layout.high))[..., layout.block_size :]
        forget_logits, cell_inputs = self.gates(rank_features).split(self.hidden_size, dim=-1)
        forget_gates = (forget_logits + 3).sigmoid() * self.is_recurrent
        hidden_states = []
        for forget_gate, cell_input in zip(forget_gates, cell_inputs.relu(), strict=True):
            hidden_state = forget_gate * hidden_state + cell_input
            hidden_states.append(hidden_state)
        embeddings = self.embed(torch.cat([rank_features, torch.stack(hidden_states) / 4], -1))
        context = self.context(torch.cat([embeddings.relu().mean(-2), global_features], -1))
        logits = self.actor((embeddings + context[..., None, :]).relu())[..., 0] / temperature
        distribution = Categorical(logits=logits.masked_fill(~masks, -1e4), validate_args=False)
        return distribution, self.critic(context)[..., 0], hidden_state


class RecurrentPolicy:
    """Sample actions from `network`, and return `log_probs` and `values` as trajectory extras.

    Each seat gets a copy of the policy when a game starts, so `hidden_state` is per seat.
    """

    def __init__(self, network, temperature):
        self.network = network
        self.temperature = temperature
        self.observation = network.layout.observation
        self.hidden_state = 0

    @torch.no_grad()
    def __call__(self, observation, mask, rng):
        inputs = torch.tensor(observation[None]), torch.tensor(mask[None]), self.hidden_state
        distribution, values, self.hidden_state = self.network(*inputs, self.temperature)
        # Gumbel-max sampling, so that all randomness comes from `rng`.
        actions = (distribution.logits[0].numpy() + rng.gumbel(size=mask.shape)).argmax(axis=1)
        log_probs = distribution.log_prob(torch.tensor(actions))
        return actions, {"log_probs": log_probs[0], "values": values[0]}

    @torch.no_grad()
    def probabilities(self, observation, mask):
        """Return the distribution of the next call. Best responses need it."""
        inputs = torch.tensor(observation[None]), torch.tensor(mask[None]), self.hidden_state
        return self.network(*inputs, self.temperature)[0].probs[0].numpy()


def build_batch(trajectory):
    """Return one seat's episodes as (steps, games, ...), with lambda-returns and advantages."""
    values = trajectory.extras["values"]
    returns = np.zeros_like(trajectory.rewards)
    next_return = 0
    for step in reversed(range(len(returns))):
        returns[step] = trajectory.rewards[step] + next_return
        next_return = GAE_LAMBDA * returns[step] + (1 - GAE_LAMBDA) * values[step]
    arrays = trajectory.observations, trajectory.masks, trajectory.actions
    arrays += trajectory.extras["log_probs"], returns, returns - values
    return [torch.tensor(array) for array in arrays]


def compute_loss(network, observations, masks, actions, old_log_probs, returns, advantages):
    distribution, values, _ = network(observations, masks)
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
        policy = RecurrentPolicy(network, temperature=1)
        seat_batches = map(build_batch, trajectories(games, policy))
        batch = [torch.cat(tensors, 1).contiguous() for tensors in zip(*seat_batches, strict=True)]
        for indices in torch.randperm(batch[0].shape[1]).split(MINIBATCH_SIZE):
            loss = compute_loss(network, *(tensor[:, indices] for tensor in batch))
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


def train(seed, num_updates=NUM_UPDATES, is_recurrent=True):
    """Train a network by self-play, and return its policy."""
    torch.manual_seed(seed)
    network = RecurrentActorCritic(Layout(RULES, observation="visible"), is_recurrent)
    run_training_loop(network, Games(RULES, NUM_GAMES, seed), np.arange(num_updates) / num_updates)
    return RecurrentPolicy(network, temperature=0.1)


def learn(trial):
    """Train on a suite task. This is the entry point for `steal-pile suite run`."""
    torch.manual_seed(trial.seed)
    network = RecurrentActorCritic(trial.layout)
    trial.submit(RecurrentPolicy(network, temperature=0.1))
    run_training_loop(network, trial.games(NUM_GAMES), trial.progress())


if __name__ == "__main__":
    torch.set_num_threads(1)
    seed = int(sys.argv[1]) if sys.argv[1:] else 0
    entrants = {"recurrent": train(seed), "feedforward": train(seed, is_recurrent=False)}
    result = arena(entrants | {"greedy": "greedy", "champion": "champion"}, RULES, tables="first")
    print(result["cross_table"]["recurrent"], *result["tables"][0]["differences"], sep="\n")
