PYTHON ?= python3
BIN := .venv/bin
UV := .venv-uv/bin/uv
EXAMPLES := sb3 tianshou torchrl rllib openenv trl

.PHONY: train test check browser stress notebooks wheel benchmark accelerators leaderboard exploitability learning \
	references examples constraints lowest

train: .venv/train
	$(BIN)/python train.py $(ARGS)

test: .venv/dev
	$(BIN)/pytest --numprocesses auto -m "not slow and not browser" $(ARGS)

check: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# Needs Node.js, and Chromium on the PATH.
browser: .venv/dev node_modules
	npx biome check
	npx tsc
	$(BIN)/pytest --numprocesses auto -m browser $(ARGS)

node_modules: package.json
	npm install --silent --no-package-lock
	touch $@

stress: .venv/dev
	$(BIN)/pytest --numprocesses auto -m slow
	$(BIN)/pytest --full tests/project/test_stress.py
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest --numprocesses auto tests/game tests/environments tests/search

# STEAL_PILE_QUICK=1 runs the notebooks at a small size and does not overwrite their outputs.
notebooks: .venv/dev
	PATH="$(CURDIR)/$(BIN):$$PATH" jupyter execute $(if $(STEAL_PILE_QUICK),,--inplace) notebooks/*.ipynb

wheel: | $(UV)
	.ci/check-wheel

benchmark: .venv/benchmark
	$(BIN)/python benchmarks/speed.py

accelerators: .venv/benchmark
	$(BIN)/python benchmarks/accelerators.py

leaderboard: .venv/train
	$(BIN)/python benchmarks/leaderboard.py

exploitability: .venv/train
	$(BIN)/python benchmarks/exploitability.py
	$(BIN)/python benchmarks/solver.py
	$(BIN)/python benchmarks/oracle.py

learning: .venv/dev
	$(BIN)/python benchmarks/learning.py

references: .venv/train
	$(BIN)/python benchmarks/references.py

examples: $(EXAMPLES:%=example-%)

# The examples' pinned requirements conflict, so each has a separate virtual environment.
example-%: | $(UV)
	$(UV) venv --quiet --clear .venv-$*
	$(UV) pip install --quiet --python .venv-$* --editable . --requirement examples/with_$*.txt
	.venv-$*/bin/python examples/with_$*.py

# Pins the latest version of each dependency, except NumPy: Numba requires numpy<2.6.
constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --universal --no-annotate --extra dev --extra benchmark \
		--custom-compile-command "make constraints" --output-file constraints.txt pyproject.toml

# Runs all tests with each direct dependency at its lower bound, in a separate virtual environment.
lowest: | $(UV)
	$(UV) venv --quiet --clear .venv-lowest
	$(UV) pip compile --quiet --resolution lowest-direct --no-deps --extra train --extra jax \
		--extra openspiel --output-file .venv-lowest/constraints.txt pyproject.toml
	$(UV) pip install --quiet --python .venv-lowest --constraint .venv-lowest/constraints.txt --editable ".[dev]"
	.venv-lowest/bin/tensorboard --version
	.venv-lowest/bin/pytest --numprocesses auto -m "not browser" $(ARGS)

.venv/train .venv/dev .venv/benchmark: .venv/%: pyproject.toml constraints.txt .venv/pyvenv.cfg | $(UV)
	$(UV) pip install --quiet --python .venv --compile-bytecode --constraint constraints.txt --editable ".[$*]"
	touch $@

# uv finds or downloads the interpreter specified in .python-version.
.venv/pyvenv.cfg: .python-version | $(UV)
	$(UV) venv --quiet --clear --seed .venv

# Any Python version can install uv. Run from /, because in this directory pyenv would require
# the version in .python-version.
$(UV):
	cd / && $(PYTHON) -m venv "$(CURDIR)/.venv-uv"
	.venv-uv/bin/pip install --quiet uv
