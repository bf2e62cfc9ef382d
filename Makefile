CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda)
BIN := .venv/bin
# A virtual environment of another Python version lacks this file, and is replaced.
VENV_PYTHON := $(BIN)/python$(shell cat .python-version)
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test install lint cluster horovod servers system-packages

demo: install
	$(BIN)/cnasv run examples/fashion-mnist.zip --budget 1m --out runs/demo-$$(date +%Y%m%d-%H%M%S)

test: lint servers system-packages
	@$(MAKE) --no-print-directory horovod || echo "Continuing without Horovod."
	@# The tests start hundreds of processes, and under PYTHONDONTWRITEBYTECODE each would compile these.
	$(BIN)/python -m compileall -q nas_core services
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

cluster: install servers
	$(BIN)/python -m deploy.cluster $(OPTIONS)

horovod: .venv/horovod

install: .venv/installed

lint: .venv/installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Without these, the tests that need them say so and are skipped, or fail if CI=true.
servers:
	@test -x .servers/bin/minio -a -x .servers/bin/docker-compose || { test -n "$(CONDA)" && "$(CONDA)" create --yes --quiet \
		--prefix "$(CURDIR)/.servers" --override-channels --channel conda-forge \
		postgresql redis-server minio-server docker-compose; } \
		|| echo "Could not install PostgreSQL, Redis and MinIO, which takes micromamba or conda."

# A browser for the dashboard's tests, and `ip` for the cluster's. Only root on Debian gets them here.
system-packages:
	@{ command -v chromium && command -v ip; } >/dev/null \
		|| { apt-get update && apt-get install --yes --no-install-recommends chromium iproute2; } >/dev/null 2>&1 \
		|| echo "Could not install chromium and iproute2."

$(VENV_PYTHON):
	@deploy/create_venv.sh .venv

.venv/torch: constraints.txt $(VENV_PYTHON)
	@echo "Installing into .venv, which takes a few minutes the first time."
	@deploy/install_torch.sh $(BIN)/python
	@touch $@

.venv/installed: pyproject.toml .venv/torch
	$(PIP) --editable .
	@touch $@

.venv/horovod: deploy/build_horovod.py constraints.txt .venv/torch | .venv/installed
	$(BIN)/python deploy/build_horovod.py
	@touch $@

.venv/installed-dev: pyproject.toml .venv/torch
	$(PIP) --editable '.[dev]'
	@# Without its dependencies, which are a telemetry client and an older NumPy.
	$(PIP) --no-deps openvino
	@touch $@ .venv/installed
