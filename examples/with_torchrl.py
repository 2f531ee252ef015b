"""Train TorchRL's PPO with a masked categorical distribution.

Requires: pip install . -r examples/with_torchrl.txt
"""

import gymnasium
import torch
from evaluation import evaluate_against_random
from tensordict import TensorDict
from tensordict.nn import TensorDictModule
from torchrl.envs import GymWrapper, SerialEnv
from torchrl.modules import MLP, MaskedCategorical, ProbabilisticActor, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from steal_pile_env.wrappers import WithMask


def create_env():
    env = WithMask(gymnasium.make("StealPile-v0", reward="cards", on_illegal="raise"))
    return GymWrapper(env, categorical_action_encoding=True)


torch.manual_seed(0)
envs = SerialEnv(64, create_env)
envs.set_seed(0)
observation_size = envs.observation_spec["observation"].shape[-1]
num_actions = envs.observation_spec["action_mask"].shape[-1]
actor = ProbabilisticActor(
    TensorDictModule(
        MLP(observation_size, num_actions, num_cells=[64, 64]), ["observation"], ["logits"]
    ),
    in_keys={"logits": "logits", "mask": "action_mask"},
    distribution_class=MaskedCategorical,
    return_log_prob=True,
)
critic = ValueOperator(MLP(observation_size, 1, num_cells=[64, 64]))
gae = GAE(gamma=0.3, lmbda=0.7, value_network=critic)
loss_module = ClipPPOLoss(actor, critic, normalize_advantage=True)
optimizer = torch.optim.Adam(loss_module.parameters(), lr=2e-3)

for _ in range(100):
    with torch.no_grad():
        batch = gae(envs.rollout(24, actor)).reshape(-1)  # one episode per environment
    for indices in [*torch.randperm(len(batch)).split(512)] * 2:  # two epochs
        losses = loss_module(batch[indices])
        optimizer.zero_grad()
        (losses["loss_objective"] + losses["loss_critic"] + losses["loss_entropy"]).backward()
        optimizer.step()


@torch.no_grad()
def select_actions(observation, mask, rng):
    inputs = {"observation": torch.tensor(observation).float(), "action_mask": torch.tensor(mask)}
    return actor.get_dist(TensorDict(inputs, len(mask))).mode.numpy()


evaluate_against_random("TorchRL PPO", select_actions)
