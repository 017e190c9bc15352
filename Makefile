PYTHON ?= python3
BIN := .venv/bin
RELEASE := 491c96b
EXPORT_TOOLS ?= .tools/exports
MLFLOW := 3.19.0
BIOME := 2.6.12
JS_TOOLS := .tools/biome-$(BIOME)
EXTRAS := '.[mlflow,wandb]'
EXPORT_TESTS := mlflow-skinny==$(MLFLOW) wandb==0.32.0 pytest pytest-asyncio pytest-timeout hypothesis
READER := services/worker-group-manager/prony_worker/_reading.c
export PATH := $(CURDIR)/$(BIN):$(CURDIR)/.tools/bin:$(PATH)
# The tests start hundreds of processes, and take twice as long if each compiles what it imports.
unexport PYTHONDONTWRITEBYTECODE
# uv is quicker, but only pip reads a mirror's address from pip.conf.
install = $(BIN)/uv pip install -q -p $(or $(2),$(BIN))/python $(1) || $(or $(2),$(BIN))/python -m pip install -q $(1)

.PHONY: demo test pytest test-cluster test-servers test-faults test-workloads test-deciding test-pages test-exports test-aiperf test-python-reader fuzz test-gpu lint lint-js bench bench-answers proto lock nats

demo: .venv/.installed
	@$(BIN)/python examples/demo.py

# mypy uses one core, so the tests start beside it.
test:
	@$(MAKE) --no-print-directory -j2 lint pytest

pytest: .venv/.installed-dev nats
	$(BIN)/pytest -q -n 3 --dist loadgroup $(addprefix --ignore tests/integration/test_,faults.py workloads.py)

# The tests install and remove things, so the cluster must be named. IMAGE must be one that its nodes can get,
# and RUNNER_IMAGE the profiler's, built with the stand-in for ncu. The upgrade test starts from RELEASED_CHART and
# RELEASED_IMAGE.
test-cluster: .venv/.installed-dev
	@test -n "$(CONTEXT)" || { echo "Name a cluster that may be changed: make test-cluster CONTEXT=NAME IMAGE=IMAGE"; exit 2; }
	PRONY_TEST_CONTEXT="$(CONTEXT)" PRONY_TEST_IMAGE="$(IMAGE)" PRONY_TEST_RUNNER_IMAGE="$(RUNNER_IMAGE)" \
		PRONY_TEST_RELEASED_CHART="$(RELEASED_CHART)" PRONY_TEST_RELEASED_IMAGE="$(RELEASED_IMAGE)" \
		$(BIN)/pytest -q tests/cluster

# Installs and runs NVIDIA Dynamo. VLLM, LLAMA, OLLAMA, TRANSFORMERS and ROUTER each take a command that starts that server.
# Real models need the cores to themselves.
test-servers: .venv/.installed-dev nats
	PRONY_TEST_VLLM="$(VLLM)" PRONY_TEST_OLLAMA="$(OLLAMA)" PRONY_TEST_TRANSFORMERS="$(TRANSFORMERS)" \
		PRONY_TEST_ROUTER="$(ROUTER)" PRONY_TEST_LLAMA="$(LLAMA)" \
		$(BIN)/pytest -q -n $(if $(VLLM)$(LLAMA)$(OLLAMA)$(TRANSFORMERS),0,2) tests/servers $(ARGS)

# Processes are killed and frozen, and loads go through nginx and tinyproxy.
test-faults: .venv/.installed-dev nats
	$(BIN)/pytest -q -n 3 tests/integration/test_faults.py tests/gateways

# Each kind of load and endpoint, media, tools and checked replies.
test-workloads: .venv/.installed-dev nats
	$(BIN)/pytest -q -n 3 tests/integration/test_workloads.py tests/media tests/replies

# Fitting to a live server, tuning, costs and the server's traces.
test-deciding: .venv/.installed-dev nats
	$(BIN)/pytest -q -n 2 tests/fitting tests/tuning tests/kernels

# The dashboard and the report in Chromium and Firefox.
test-pages: .venv/.installed-dev nats
	$(BIN)/pytest -q -n 2 --dist loadfile tests/pages $(ARGS)

# The extras have an environment of their own, and so has MLflow's server: the client must do with mlflow-skinny.
test-exports: $(EXPORT_TOOLS)/client/.installed $(EXPORT_TOOLS)/server/.installed nats
	PRONY_TEST_MLFLOW="$(abspath $(EXPORT_TOOLS))/server/bin/mlflow" $(EXPORT_TOOLS)/client/bin/pytest -q tests/exports $(ARGS)

$(EXPORT_TOOLS)/client/.installed: pyproject.toml requirements-dev.lock $(READER) | $(BIN)/uv
	$(BIN)/python -m venv $(@D)
	@$(call install,-c requirements-dev.lock -e $(EXTRAS) $(EXPORT_TESTS),$(@D)/bin)
	@touch $@

$(EXPORT_TOOLS)/server/.installed: | $(BIN)/uv
	$(BIN)/python -m venv $(@D)
	@$(call install,mlflow==$(MLFLOW),$(@D)/bin)
	@touch $@

# AIPerf's own flags, templates and loads beside Prony's.
test-aiperf: .venv/.installed-dev .tools/aiperf/bin/aiperf nats
	$(BIN)/pytest -q -n 2 tests/aiperf $(ARGS)

# `make test` reads sockets with the compiled reader, if there is one.
test-python-reader: .venv/.installed-dev nats
	PRONY_READER=python $(BIN)/pytest -q -n 3 --dist loadgroup tests/gateways tests/unit/test_simulation.py \
		$(addprefix tests/integration/test_,load_path.py faults.py profile.py workloads.py)

# The compiled reader under the address and undefined-behaviour sanitizers. It needs gcc.
fuzz: .venv/.installed
	@mkdir -p .tools/fuzz
	gcc -g -O1 -Wall -Wextra -Werror -fsanitize=address,undefined -fno-sanitize-recover=all -shared -fPIC $(READER) \
		-I "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("include"))')" -o .tools/fuzz/_reading.so
	LD_PRELOAD="$$(gcc -print-file-name=libasan.so)" ASAN_OPTIONS=detect_leaks=0 PYTHONMALLOC=malloc PYTHONPATH=.tools/fuzz \
		$(BIN)/python tests/fuzz/fuzz_reading.py $(or $(SECONDS_TO_FUZZ),15) $(SEED)

# Needs an NVIDIA GPU, nvcc, ncu and the right to read the GPU's counters.
test-gpu: .venv/.installed-dev
	$(BIN)/pytest -q tests/gpu

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# ARGS=--write formats the files, and mends what can be mended safely.
lint-js: $(JS_TOOLS)/.installed
	$(JS_TOOLS)/node_modules/.bin/biome check --error-on-warnings $(ARGS)

$(JS_TOOLS)/.installed:
	@command -v npm >/dev/null || { echo "make lint-js needs Node.js and npm. On Debian: apt-get install npm"; exit 2; }
	npm install --silent --no-audit --no-fund --ignore-scripts --prefix $(@D) @biomejs/biome@$(BIOME)
	@touch $@

# ARGS="--aiperf-runs 1" saves a quarter of an hour.
bench: .venv/.installed .tools/aiperf/bin/aiperf .tools/released/bin/prony nats
	$(BIN)/python -m compileall -q cli libs services
	$(BIN)/python bench/compare.py --aiperf .tools/aiperf/bin/aiperf --released .tools/released/bin/prony $(ARGS)
	$(BIN)/python bench/limits.py
	$(BIN)/python bench/capacity.py

# How often compare, the gates and explain are right.
bench-answers: .venv/.installed nats
	$(BIN)/python bench/noise.py
	$(BIN)/python bench/gates.py
	$(BIN)/python bench/causes.py

proto: .venv/.installed-dev
	$(BIN)/python proto/generate.py
	$(BIN)/python deploy/generate_crds.py
	$(BIN)/python deploy/monitoring/generate.py

lock: $(BIN)/uv
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --extra s3 -o requirements.lock
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --extra dev \
		--extra s3 -c requirements.lock -o requirements-dev.lock

nats:
	@sh scripts/get-nats-server.sh .tools

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Prony needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q uv==0.13.15

.venv/.installed: pyproject.toml requirements.lock $(READER) | $(BIN)/uv
	@$(call install,-r requirements.lock -e .)
	@touch $@

.venv/.installed-dev: pyproject.toml requirements-dev.lock $(READER) | $(BIN)/uv
	@$(call install,-r requirements-dev.lock -e .)
	@touch $@ .venv/.installed

.tools/aiperf/bin/aiperf:
	$(PYTHON) -m venv .tools/aiperf
	.tools/aiperf/bin/python -m pip install -q aiperf==0.13.0

.tools/released/bin/prony:
	mkdir -p .tools/released/source
	git archive $(RELEASE) | tar -x -C .tools/released/source
	$(PYTHON) -m venv .tools/released
	.tools/released/bin/python -m pip install -q -r .tools/released/source/requirements.lock .tools/released/source

DIST ?= dist
HELM ?= helm
DIST_TOOLS := .tools/dist
.PHONY: dist dist-tools

# The wheel is built from the source archive, which proves that the archive is whole. Only dist-tools needs a network.
dist: dist-tools
	@command -v "$(HELM)" >/dev/null || { echo "make dist needs Helm 3 or later for the chart. Put helm on PATH, or give HELM=PATH."; exit 2; }
	rm -f "$(DIST)"/prony-*
	$(DIST_TOOLS)/bin/python -m build --no-isolation --outdir "$(DIST)" .
	"$(HELM)" package deploy/helm/prony --destination "$(DIST)"
	$(DIST_TOOLS)/bin/python scripts/list_components.py "$(DIST)"

dist-tools: $(DIST_TOOLS)/.installed

$(DIST_TOOLS)/.installed:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Prony needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(DIST_TOOLS)
	$(DIST_TOOLS)/bin/python -m pip install -q build==1.6.1 hatchling==1.33.0 cyclonedx-bom==9.0.0
	@touch $@
