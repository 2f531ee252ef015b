"""The stateful API, with validation: `Games` is a synchronized batch and `Game` is one game.

The path of a move:

1. `Game.step` or `Games.step` validates the type of the action and calls `Engine._try_fast_step`.
2. That calls the kernel `compiled.moves.play_moves`, which loads each `GameState` from
   `Engine.words` and checks that the action is legal.
3. The kernel applies `game.play.play_card`, then `game.play.end_deal` if the hands are empty, and
   stores the new state in `Engine.words`.
4. `Engine.set_turn` updates `turn`, `seat` and `done`.
5. `Engine.observe` calls `unpack_observation`, which decodes the words with a
   `compiled.observations` kernel.

The Gymnasium and SB3 environments bypass `Engine` if their opponents are random, and otherwise
call `Engine.step_unchecked` from `Cohort.step`. `single_agent` describes both paths.
"""

from .base import Engine, create_record
from .batch import MAX_GAMES, Games
from .single import Game

__all__ = ["MAX_GAMES", "Engine", "Game", "Games", "create_record"]
