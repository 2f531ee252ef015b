"""Train Tianshou's DQN, which reads the action mask from the observation (its PPO does not).

Requires: pip install . -r examples/with_tianshou.txt
"""

import gymnasium
import numpy as np
import torch
from evaluation import evaluate_against_random
from tianshou.algorithm.modelfree.dqn import DQN, DiscreteQLearningPolicy
from tianshou.algorithm.optim import AdamOptimizerFactory
from tianshou.data import Batch, Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.trainer import OffPolicyTrainerParams
from tianshou.utils.net.common import Net

from steal_pile_env.wrappers import WithMask


def create_env():
    env = gymnasium.make("StealPile-v0", reward="cards", on_illegal="raise")
    return WithMask(env, "obs", "mask")


torch.manual_seed(0)
env = create_env()
envs = DummyVectorEnv([create_env] * 32)
envs.seed(0)
network = Net(
    state_shape=env.observation_space["obs"].shape,
    action_shape=int(env.action_space.n),
    hidden_sizes=[128, 128],
)
policy = DiscreteQLearningPolicy(model=network, action_space=env.action_space, eps_training=0.5)
dqn = DQN(policy=policy, optim=AdamOptimizerFactory(lr=5e-4), gamma=0.3, target_update_freq=200)
dqn.run_training(
    OffPolicyTrainerParams(
        training_collector=Collector(
            dqn, envs, VectorReplayBuffer(200_000, 32), exploration_noise=True
        ),
        max_epochs=1,
        epoch_num_steps=200_000,
        collection_step_num_env_steps=512,
        update_step_num_gradient_steps_per_sample=1 / 32,
        batch_size=256,
        show_progress=False,
        verbose=False,
    )
)


@torch.no_grad()
def select_actions(observation, mask, rng):
    return policy(Batch(obs={"obs": observation.astype(np.float32), "mask": mask}, info={})).act


evaluate_against_random("Tianshou DQN", select_actions)
