"""Policies for Steal Pile, and tools to train and evaluate them."""

from .analysis.labeled_positions import load_positions
from .analysis.labeling import generate_positions
from .analysis.oracle import Oracle
from .analysis.position_analysis import analyze_positions
from .analysis.regret import analyze_policy
from .best_response.exact import compute_best_response, equilibrium, exploitability
from .best_response.sampled import estimate_exploitability
from .best_response.selection import exploit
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
    "Oracle",
    "Search",
    "analyze_policy",
    "analyze_positions",
    "arena",
    "compute_best_response",
    "equilibrium",
    "estimate_exploitability",
    "exploit",
    "exploitability",
    "from_function",
    "from_sb3",
    "from_text",
    "generate_positions",
    "load",
    "load_network",
    "load_positions",
    "mix_policies",
]
