"""Train RLlib's PPO with its action-masking module, on a local Ray instance or a cluster.

Requires: pip install . -r examples/with_rllib.txt
For a cluster, set RAY_ADDRESS (such as "auto" on its head node) and increase `RUNNERS`.
"""

import gymnasium
import ray
import torch
from evaluation import evaluate_against_random
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from ray.tune import register_env

from steal_pile_env.wrappers import WithMask

RUNNERS = 1  # num_env_runners


def create_env(config):
    env = gymnasium.make("steal_pile_env:StealPile-v0", reward="cards", on_illegal="raise")
    return WithMask(env, "observations")


ray.init(include_dashboard=False, log_to_driver=False)
register_env("steal-pile", create_env)
module_spec = RLModuleSpec(ActionMaskingTorchRLModule, model_config={"fcnet_hiddens": [64, 64]})
ppo = (
    PPOConfig()
    .environment("steal-pile", disable_env_checking=True)  # the check ignores the action mask
    .env_runners(num_env_runners=RUNNERS, num_envs_per_env_runner=32)
    .rl_module(rl_module_spec=module_spec)
    .training(
        lr=2e-3, gamma=0.3, train_batch_size_per_learner=3072, minibatch_size=512, num_epochs=2
    )
    .debugging(seed=0)
    .build_algo()
)
for _ in range(50):
    ppo.train()
module = ppo.get_module()


@torch.no_grad()
def select_actions(observation, mask, rng):
    inputs = {"observations": torch.tensor(observation).float(), "action_mask": torch.tensor(mask)}
    return module.forward_inference({"obs": inputs})["action_dist_inputs"].argmax(dim=1).numpy()


evaluate_against_random("RLlib PPO", select_actions)
ppo.stop()
