PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
TOOLS ?= $(CURDIR)/.tools
AGENTS ?= $(CURDIR)/.agents
NPM_AGENTS = @google/gemini-cli@0.72.0 @github/copilot@1.0.102 opencode-ai@1.19.5

.PHONY: demo test test-system test-agents lint bench fuzz proto install tools clean

demo: $(VENV)/.runtime
	@$(BIN)/harness demo --output demo-report.html

# `make test SEEDS=all` adds the slow tests and every seed and mutant. `SEEDS=200` searches further.
test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --dist worksteal -m 'not system$(if $(SEEDS),, and not slow)'

test-system: $(VENV)/.dev
	$(BIN)/pytest -q -n auto --dist worksteal -m system

# The agents themselves, with a scripted model and no network but loopback. Needs Linux.
test-agents: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target "$(AGENTS)" claude-agent-sdk openai-codex-cli-bin
	micromamba create --yes --quiet --prefix "$(AGENTS)/node" --override-channels --channel conda-forge nodejs=26
	micromamba create --yes --quiet --prefix "$(AGENTS)/crush" --override-channels --channel conda-forge crush=0.46.1
	PATH="$(AGENTS)/node/bin:$$PATH" npm install --silent --ignore-scripts --prefix "$(AGENTS)" $(NPM_AGENTS)
	REAL_AGENTS="$(AGENTS)" unshare --map-root-user --net sh -c 'ip link set lo up && $(BIN)/pytest -q tests/real_agents'

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m tools.benchmarks $(ARGS)

fuzz: $(VENV)/.fuzz
	$(BIN)/python -m tools.fuzz $(ARGS)

# Needs `make install` once.
proto:
	$(BIN)/python -m tools.proto

install: $(VENV)/.dev

# The tests that need these programs skip without them.
tools:
	micromamba create --yes --quiet --prefix "$(TOOLS)" --override-channels --channel conda-forge gitea=1.25 actionlint

clean:
	rm -rf $(VENV) .tools .agents dist demo-report.html

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[dev]'
	@touch $@ $(VENV)/.runtime

$(VENV)/.fuzz: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e '.[fuzz]'
	@touch $@
