"""The single-agent adapter that the Gymnasium and Stable-Baselines3 environments share.

The path of a move:

1. `SingleAgentAdapter.step` validates the actions. The kernel `kernels.replace_illegal_actions`
   checks that they are legal, and `kernels.deal_games` resets the games that had finished.
2. With random opponents, `kernels.advance_games` applies `game.play.play_card` and `end_deal` for
   the learner and the opponents, which bypasses `Engine`.
3. With other opponents or a step callback, `Cohort.step` plays those moves on a `Games` batch, and
   copies the states to the adapter's `words`.
4. In both cases, `kernels.advance_games` fills `scores` and `flags`, and
   `SingleAgentAdapter.observe` decodes the observations and masks.
"""

from .adapter import SingleAgentAdapter

__all__ = ["SingleAgentAdapter"]
