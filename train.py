"""Train an agent. Equivalent to `steal-pile train`; see `python train.py --help`."""

import sys

from steal_pile_agents.cli import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
