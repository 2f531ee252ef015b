"""Train sb3-contrib's MaskablePPO with its default MLP on `StealPileVecEnv`.

Requires: pip install . -r examples/with_sb3.txt
"""

from evaluation import evaluate_against_random
from sb3_contrib import MaskablePPO

from steal_pile_agents import from_sb3
from steal_pile_env.sb3 import StealPileVecEnv

env = StealPileVecEnv(512, reward="cards", on_illegal="raise")
model = MaskablePPO(
    "MlpPolicy", env, 2e-3, n_steps=24, batch_size=1024, n_epochs=2, gamma=0.5, seed=0, device="cpu"
)
model.learn(1_000_000)
evaluate_against_random("MaskablePPO", from_sb3(model))
