"""The `steal-pile` command line. Each command defers its slow imports until it runs."""

import sys
import warnings
from collections import Counter
from collections.abc import Sequence

import typer

from steal_pile_env.utils import escape_control_characters

from ..policies.errors import EntrantError
from ..utils.replies import count_replies
from . import (
    advise,
    analyze,
    arena,
    dataset,
    distill,
    exact,
    exploit,
    play,
    replay,
    solve,
    suite,
    train,
)

app = typer.Typer(
    help="Train, compare, play and analyze agents for the card game Steal Pile.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (
    *(train.train, arena.arena, exploit.exploit, exact.exact, solve.solve, analyze.analyze),
    *(dataset.dataset, distill.distill, play.play, advise.advise, replay.replay),
):
    app.command()(command)
app.add_typer(suite.app, name="suite")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line. Print expected errors to stderr without a traceback and exit with 1."""
    # joblib replaces a worker whose memory grows, as with the cache of nash. No result is lost.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
    reply_counts = Counter[str]()
    try:
        with count_replies(reply_counts):
            app(arguments, prog_name="steal-pile")
    except (ValueError, OSError, MemoryError, ModuleNotFoundError, EntrantError) as error:
        message = "\n".join(map(escape_control_characters, str(error).split("\n")))
        print("Error:", message, file=sys.stderr)
        sys.exit(1)
    finally:
        if reply_counts:
            counts = ", ".join(f"{key} {count:,}" for key, count in reply_counts.items())
            print(f"Text policies in this command: {counts}", file=sys.stderr)
