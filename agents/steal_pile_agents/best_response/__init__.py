"""Best responses to a policy, from the tightest method to the most general.

`exact` solves the whole game: by `induction` over the states between deals, or by walking all
`histories` if the policy depends on earlier deals. `sampled` responds exactly in each deal of
sampled games. `trained` learns a response and adds search. `selection` chooses among the three.

`opponents` turns policies into the probabilities that the first two query.
"""

from ..loading.loader import BUILTIN_POLICIES
from .exact import create_best_response

BUILTIN_POLICIES["best_response"] = create_best_response  # here, since the loader is a lower layer
