PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
REQUEST ?= Should a small software company move to remote work?

# The tests start hundreds of processes, which would each compile everything.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick clients lint bench bench-gateway pins

demo: $(VENV)/.local
	$(BIN)/tuppence run examples/research "$(REQUEST)"

test: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

quick: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal --quick $(ARGS)

clients: .clients/.installed

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev .peers/.installed
	$(BIN)/python -m benchmarks.engines --peers .peers/bin/python $(ARGS)

bench-gateway: $(VENV)/.dev .peers/gateways/.installed
	$(BIN)/python -m benchmarks.gateway --peers .peers/gateways $(ARGS)

pins: $(VENV)/.dev
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		pyproject.toml --output-file constraints.txt $(ARGS)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		tests/clients/requirements.in --output-file tests/clients/requirements.txt $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Tuppence needs Python 3.11 or newer. Name one with: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

# The stamps .local and .dev are named after the extra that they install.
$(VENV)/.%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Tuppence into $(VENV) ..."
	@$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable ".[$*]"
	@touch $@

# The libraries and the coding agent that the gateway is tested with, and the accessibility checker.
# They stay out of our own environment.
.clients/.installed: tests/clients/requirements.txt tests/clients/npm.txt | $(VENV)/.dev
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .clients
	$(BIN)/uv pip install --quiet --python .clients/bin/python --requirement $<
	npm install --global --prefix .clients --ignore-scripts --no-audit --no-fund $$(cat tests/clients/npm.txt)
	@touch $@

.peers/.installed: benchmarks/peers.txt
	$(PYTHON) -m venv .peers
	.peers/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

# Portkey needs Node.js. Without that, the benchmark goes on with LiteLLM alone.
.peers/gateways/.installed: benchmarks/gateway/peers.txt
	$(PYTHON) -m venv $(@D)
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) --requirement $<
	-npm install --silent --no-audit --no-fund --ignore-scripts --prefix $(@D) @portkey-ai/gateway@1.15.2
	@touch $@
