# Every target sets up what it needs. See docs/contributing.md.
PYTHON ?= python3
# The modules of benchmarks/ that `make bench` runs. DATA names a folder of real label sets.
BENCH ?= embedded remote footprint
REAL := $(if $(DATA),--data $(DATA))
BIN := .venv/bin
PEERS := .venv-peers/bin
SITE := -c "import sysconfig; print(sysconfig.get_path('purelib'))"

.PHONY: demo serve test test-peers test-tools test-long test-gpu image-test lint format bench proto

demo: .venv/.runtime
	$(BIN)/python examples/demo.py

serve: .venv/.runtime
	$(BIN)/labelassign serve

test: .venv/.dev
	$(BIN)/pytest -q

test-peers: .venv-peers/.ready
	$(PEERS)/python -m pytest -q tests/peers

# Other languages, Prometheus, Kubernetes, HAProxy, and installs on other Pythons. Debian 12 only.
test-tools: .venv/.dev
	.ci/install-tools
	$(BIN)/pytest -q tests/tools

test-long: .venv-peers/.ready image-test
	$(BIN)/pytest -q -m long
	$(BIN)/pytest -q -m long tests/tools -k 'not image'
	$(PEERS)/python -m pytest -q -m long tests/peers

image-test: .venv/.dev
	.ci/install-tools long
	$(BIN)/pytest -q -m long tests/tools -k image

test-gpu: .venv-peers/.ready
	$(BIN)/python -c 'import sys, torch; torch.cuda.is_available() or sys.exit("no CUDA device")'
	$(BIN)/pytest -q -m gpu
	$(PEERS)/python -m pytest -q -m gpu tests/peers
	$(PEERS)/python -m benchmarks.gpu $(REAL)
	$(PEERS)/python -m benchmarks.task_aligned --device cuda $(REAL)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

format: .venv/.dev
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .

bench: .venv-peers/.ready
	set -e; for name in $(BENCH); do $(PEERS)/python -m benchmarks.$$name $(REAL); done

.venv/.runtime: pyproject.toml
	test -d .venv || $(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.runtime
	$(BIN)/pip install -q -e '.[dev,plot,torch]'
	touch $@

# The originals are GPL or AGPL, so they get an environment of their own. It sees .venv's
# packages, which saves a second copy of torch.
.venv-peers/.ready: tests/peers/requirements.txt tests/peers/requirements-no-deps.txt | .venv/.dev
	test -d .venv-peers || $(PYTHON) -m venv .venv-peers
	echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" \
		> "$$($(PEERS)/python $(SITE))/dev.pth"
	$(PEERS)/pip install -q -r tests/peers/requirements.txt
	$(PEERS)/pip install -q --no-deps -r tests/peers/requirements-no-deps.txt
	touch $@

# Newer generators write stubs that refuse every older protobuf and grpcio. This one needs
# Python 3.10 or 3.11.
proto: .tools/protoc/.ready
	.tools/protoc/bin/python proto/generate.py

.tools/protoc/.ready:
	$(PYTHON) -m venv .tools/protoc
	.tools/protoc/bin/pip install -q grpcio-tools==1.49.1 'setuptools<80'
	touch $@
