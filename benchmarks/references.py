"""Run the suite's missing reference trials, and write the report into docs/suite.md.

Usage: python benchmarks/references.py
"""

from publishing import DOCS_DIRECTORY, REPOSITORY_ROOT, publish_tables
from rich.progress import track

from steal_pile_agents import suite
from steal_pile_agents.suite.results import REFERENCES_DIRECTORY
from steal_pile_agents.utils.outputs import render_figure
from steal_pile_env.utils import write_atomically

EXAMPLES_DIRECTORY = REPOSITORY_ROOT / "examples"
LEARNERS = {
    "trainer": "trainer",
    "trainer with an MLP": "trainer:network=mlp",
    "PPO": f"{EXAMPLES_DIRECTORY}/ppo.py:learn",
    "Deep Monte Carlo": f"{EXAMPLES_DIRECTORY}/deep_monte_carlo.py:learn",
    "recurrent PPO": f"{EXAMPLES_DIRECTORY}/recurrent_ppo.py:learn",
}


def get_supported_tasks(algorithm: str) -> list[str]:
    # The exact tasks are too large for a policy with a memory.
    return [task for task in suite.TASKS if algorithm != "recurrent PPO" or "exact" not in task]


if __name__ == "__main__":
    try:
        for name, learner in track(LEARNERS.items(), "references"):
            tasks = get_supported_tasks(name)
            suite.run(learner, tasks, name=name, out=REFERENCES_DIRECTORY, resume=True, jobs=-1)
    finally:
        for policy_path in REFERENCES_DIRECTORY.glob("*.safetensors"):
            policy_path.unlink()  # so that the package does not contain them
    report = suite.report()
    publish_tables("suite.md", "references", *report.create_tables())
    write_atomically(DOCS_DIRECTORY / "suite.png", render_figure(report.figure()))
