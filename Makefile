PYTHON ?= python3
BIN := .venv/bin
INSTALL := .ci/install.py --constraint constraints.txt
# Compiling all that tests install would take most of the set-up. What they import is compiled on first use instead.
INSTALL_FOR_TESTS := $(INSTALL) --no-compile
unexport PYTHONDONTWRITEBYTECODE
# Tests without a real engine spend half their time waiting, so two cores carry four of them.
TOGETHER := --numprocesses 4 --dist worksteal

.PHONY: demo test test-slow test-long test-train test-kubernetes test-docker test-vllm-short test-vllm test-gpu lint docs .venv-vllm

demo: .venv/installed
	$(BIN)/lanewright demo

test: .venv/installed-dev
	$(BIN)/pytest $(TOGETHER) -m 'not lengthy and not llamacpp and not slow and not train and not vllm and not gpu and not kubernetes and not docker'
	$(BIN)/pytest -m 'llamacpp and not lengthy'

test-slow: .venv/installed-dev
	$(BIN)/pytest $(TOGETHER) -m '(slow or lengthy) and not long' --ignore tests/real --ignore tests/docker
	$(BIN)/pytest -m '(slow or lengthy) and not long' tests/real

test-long: .venv/installed-dev
	$(BIN)/pytest -m long

test-train: .venv-train/installed
	.venv-train/bin/python -m pytest -m train

# The real engine is timed, so it runs alone. The rest share the cores, with a control plane for each worker.
test-kubernetes: .venv/installed-dev
	$(BIN)/pytest -m kubernetes tests/kubernetes/test_real.py
	$(BIN)/pytest --numprocesses 3 --dist worksteal -m 'kubernetes and not long' tests/kubernetes --ignore tests/kubernetes/test_real.py

test-docker: .venv/installed-dev
	$(BIN)/pytest -m 'docker and not long' tests/docker

# Neither file is timed, so each takes a core.
test-vllm-short: .venv-vllm
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'vllm and not long' tests/real/test_hybrid.py tests/engines/test_vllm_parser.py

test-vllm: .venv-vllm
	$(BIN)/pytest -m vllm

test-gpu: .venv/installed-dev
	$(BIN)/pytest -m gpu

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The files that are generated from the code.
docs: .venv/installed-dev
	$(BIN)/python -m tests.support.reference

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed; try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python $(INSTALL) --compile --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/python $(INSTALL_FOR_TESTS) --editable '.[dev]'
	touch $@

# Made from conda-forge's Python, for its CPU build of torch.
.venv-train/installed: .venv/installed-dev
	base=$$($(BIN)/python -c 'from tests.support import tools; print(tools.torch_prefix())') \
		&& "$$base/bin/python" -m venv --system-site-packages .venv-train
	.venv-train/bin/python $(INSTALL_FOR_TESTS) --inherited torch --editable '.[dev,train]'
	touch $@

# A link to an environment in the cache, which every checkout shares.
.venv-vllm: .venv/installed-dev
	folder=$$($(BIN)/python -m tests.support.cpu_vllm) && rm -rf $@ && ln -s "$$folder" $@
