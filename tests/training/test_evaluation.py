from helpers import create_untrained_policy
from steal_pile_agents import load
from steal_pile_agents.training.evaluation import select_best_policy
from steal_pile_env import Rules


def test_select_best_policy_requires_significant_improvement():
    strong, strong_clone = load("champion"), load("champion")
    weak = create_untrained_policy(Rules())
    opponents = [(("greedy", load("greedy")), 1.0)]
    assert select_best_policy([weak, strong, weak, strong_clone], opponents, 100, seed=0) is strong
    assert select_best_policy([strong, weak, strong_clone], opponents, 100, seed=0) is strong
