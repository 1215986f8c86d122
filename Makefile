# `make demo` and `make test` need only Python 3.15. They install all other dependencies in .venv and in
# Recibo's cache directory.
PYTHON ?= $(if $(shell command -v python3.15),python3.15,python3)
DOCKER ?= docker
IMAGE ?= recibo:0.2.0
LOAD ?= $(error Set LOAD to the command that loads the image into the cluster, as in LOAD="docker push". See docs/operations/cluster-test.md)
BIN := .venv/bin
UV := $(or $(shell command -v uv),$(BIN)/uv)
INSTALL := $(UV) pip install --quiet --python $(BIN)/python
COMPILE := $(UV) pip compile pyproject.toml --quiet --python-version 3.15 --no-header --no-annotate
EXTRA_NAMES := agno anthropic crewai google openai-agents pydantic-ai
ALL_EXTRAS := --all-extras --overrides requirements-overrides.txt
CHECK_VERSION := -c 'import sys; sys.exit(sys.version_info < (3, 15))'
# Without cached bytecode, every process that a test starts compiles its modules again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: image test-cluster test-chart chart skaffold-dev skaffold-prod
.PHONY: test-unit test-integration test-e2e test-safeguards
.PHONY: demo test test-slow test-extras check check-js docs bench bench-scaling bench-audit chaos schemas pins
.PHONY: bench-agent-server bench-crashes
.PHONY: test-model bench-chart bench-gateway bench-scale bench-storage bench-workloads bench-migration bench-memory

demo: .venv/runtime
	@if [ -t 0 ]; then $(BIN)/recibo demo; else $(BIN)/recibo demo --yes; fi

# The tests mostly wait for other processes, so pytest runs more processes than there are cores.
# `test` runs every tier, and `test-e2e` only the tests with real processes and signals.
test-e2e: TEST_PATHS := tests/e2e
test test-e2e: .venv/dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(TEST_PATHS) $(ARGS)

# No server and no subprocess.
test-unit: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/unit $(ARGS)

# PostgreSQL and NATS, with Recibo's services and CLI in the test process.
test-integration: .venv/dev
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/integration $(ARGS)

test-slow: .venv/dev
	$(BIN)/pytest --numprocesses 3 --dist loadfile -m "slow and not extras" $(ARGS)

# Installs each extra in a new environment. Run it after a change to the dependencies.
test-extras: .venv/dev
	$(BIN)/pytest -m extras tests/e2e/installation $(ARGS)

# The first run downloads llama.cpp and a model of 700 MB.
test-model: .venv/dev
	$(BIN)/pytest tests/model --capture=no $(ARGS)

check: check-js
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Lints JavaScript and checks its formatting. ARGS=--write applies the fixes. The first run downloads Node.js and Biome.
check-js: .venv/dev
	$(BIN)/python -m tests.support.biome check --error-on-warnings $(ARGS)

# Builds the documentation site into site/. zensical.toml enables strict mode, so a broken link fails the build.
# Strict mode validates only links to Markdown pages, so the tests check links to images and other files.
docs: .venv/dev
	$(BIN)/zensical build --clean
	$(BIN)/pytest --quiet tests/unit/docs/test_links.py

# The first run downloads Restate, with npm, Temporal and Aegra.
bench: .venv/bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-crashes: .venv/bench
	$(BIN)/python -m benchmarks.crashes $(ARGS)

bench-chart: .venv/dev
	$(BIN)/python -m benchmarks.chart $(ARGS)

bench-scale: .venv/dev
	$(BIN)/python -m benchmarks.scale $(ARGS)

bench-storage: .venv/dev
	$(BIN)/python -m benchmarks.storage $(ARGS)

bench-workloads: .venv/dev
	$(BIN)/python -m benchmarks.workloads $(ARGS)

bench-migration: .venv/dev
	$(BIN)/python -m benchmarks.migration $(ARGS)

# The first run downloads Aegra.
bench-agent-server: .venv/dev
	$(BIN)/python -m benchmarks.agent_server $(ARGS)

bench-audit: .venv/dev
	$(BIN)/python -m benchmarks.audit $(ARGS)

bench-memory: .venv/dev
	$(BIN)/python -m benchmarks.memory $(ARGS)

bench-gateway: .venv/dev
	$(BIN)/python -m benchmarks.gateway $(ARGS)

bench-scaling: .venv/dev
	$(BIN)/python -m benchmarks.scaling $(ARGS)

chaos: .venv/dev
	$(BIN)/python -m tests.chaos $(ARGS)

# Removes each safeguard of direct dispatch from a copy of the source, and expects a test to fail.
test-safeguards: .venv/dev
	$(BIN)/python -m tests.chaos.safeguard_removal $(ARGS)

image:
	$(DOCKER) build --tag $(IMAGE) $(if $(BASE),--build-arg BASE=$(BASE)) --build-arg EXTRAS=$(EXTRAS) .

# The private node builds its own image. For any other cluster, the command in LOAD loads IMAGE.
test-cluster: .venv/dev $(if $(KUBECONFIG),image)
	$(if $(KUBECONFIG),$(LOAD) $(IMAGE))
	IMAGE=$(IMAGE) $(BIN)/python -m tests.cluster $(ARGS)

test-chart: .venv/dev
	$(BIN)/pytest -m '' tests/helm $(ARGS)

# Packaging replaces the chart's symbolic links with their target files.
chart:
	helm package charts/recibo --destination dist

skaffold-dev:
	skaffold dev --profile dev --port-forward $(ARGS)

skaffold-prod:
	$(if $(REPO),,$(error Set REPO to the registry to push to: make skaffold-prod REPO=registry.example.com/team))
	skaffold run --profile prod --default-repo $(REPO) $(ARGS)

schemas: .venv/dev
	$(BIN)/python -m recibo_cli.schemas contracts/schemas

# Upgrades every pin. Where extras resolve a package to different versions, requirements-image.txt has the range, so
# that an image gets the highest version that its own extras allow.
pins: | .venv/python-3.15
	$(COMPILE) --upgrade --output-file requirements.txt
	$(COMPILE) --upgrade $(ALL_EXTRAS) --group dev --output-file requirements-dev.txt
	$(COMPILE) --upgrade --group bench --constraint requirements-dev.txt --output-file requirements-bench.txt
	$(subst pyproject.toml,benchmarks/aegra/requirements.in,$(COMPILE)) --upgrade --output-file benchmarks/aegra/requirements.txt
	$(COMPILE) --upgrade $(ALL_EXTRAS) --output-file .venv/pins--all-extras.txt
	$(foreach option,$(EXTRA_NAMES:%=--extra=%),$(COMPILE) --upgrade $(option) --output-file .venv/pins$(option).txt &&) true
	LC_ALL=C sort --field-separator== --key=1,1 --key=3V requirements.txt .venv/pins--*.txt | awk -F== \
	  '!($$1 in low) { low[$$1] = $$2; names[++count] = $$1 } { high[$$1] = $$2 } \
	  END { for (i = 1; i <= count; i++) { n = names[i]; print n (low[n] "" == high[n] "" ? "==" : ">=" low[n] ",<=") high[n] } }' \
	  > requirements-image.txt

# A .venv that was created with an older Python version is recreated.
.venv/python-3.15:
	@$(BIN)/python $(CHECK_VERSION) 2>/dev/null || $(MAKE) --no-print-directory venv
	@test -x $(UV) || $(BIN)/python -m pip install --quiet uv
	@touch $@

.PHONY: venv
venv:
	@$(PYTHON) $(CHECK_VERSION) || { echo "Recibo requires Python 3.15, but PYTHON=$(PYTHON) is $$($(PYTHON) --version 2>&1)." \
	  "Install Python 3.15, or run make with PYTHON=/path/to/python3.15." >&2; exit 1; }
ifeq ($(UV),$(BIN)/uv)
	$(PYTHON) -m venv --clear .venv
else
	$(UV) venv --quiet --clear --python $(PYTHON) .venv
endif

.venv/runtime: requirements.txt pyproject.toml | .venv/python-3.15
	$(INSTALL) --requirement requirements.txt --editable .
	@rm -f .venv/dev  # The dev group needs older versions of some of these packages.
	@touch $@

# The pins are complete. Resolving them again would fail on the bound that requirements-overrides.txt replaces.
.venv/dev: requirements-dev.txt pyproject.toml | .venv/python-3.15
	$(INSTALL) --no-deps --compile-bytecode --requirement requirements-dev.txt --editable .
	@touch $@ .venv/runtime

.venv/bench: requirements-bench.txt .venv/dev
	$(INSTALL) --compile-bytecode --requirement requirements-bench.txt
	@touch $@
