"""Policies for Steal Pile, and tools to train and evaluate them."""

from .analysis.exact import compute_best_response, equilibrium, exploitability
from .analysis.regret import analyze_policy
from .analysis.sampled_response import estimate_exploitability
from .loading.loader import load, load_network
from .loading.mixing import mix_policies
from .policies.errors import EntrantError
from .policies.functions import from_function
from .policies.sb3 import from_sb3
from .policies.text import from_text
from .search.expert import Expert
from .search.monte_carlo import Search
from .tournament.arena import arena

__all__ = [
    "EntrantError",
    "Expert",
    "Search",
    "analyze_policy",
    "arena",
    "compute_best_response",
    "equilibrium",
    "estimate_exploitability",
    "exploitability",
    "from_function",
    "from_sb3",
    "from_text",
    "load",
    "load_network",
    "mix_policies",
]
