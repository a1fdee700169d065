# Every target sets up what it needs. See docs/contributing.md.
PYTHON ?= python3
BIN := .venv/bin
PEERS := .venv-peers/bin
SITE := -c "import sysconfig; print(sysconfig.get_path('purelib'))"

.PHONY: demo serve test test-peers test-long test-gpu lint format bench proto

demo: .venv/.runtime
	$(BIN)/python examples/demo.py

serve: .venv/.runtime
	$(BIN)/labelassign serve

test: .venv/.dev
	$(BIN)/pytest -q

test-peers: .venv-peers/.ready
	$(PEERS)/python -m pytest -q tests/peers

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/.dev
	$(BIN)/ruff check --fix-only -q .
	$(BIN)/ruff format -q .

# BENCH picks benchmarks; DATA names a folder with the real label sets.
BENCH ?= embedded remote footprint
bench: .venv-peers/.ready
	set -e; for name in $(BENCH); do \
		$(PEERS)/python -m benchmarks.$$name $(if $(DATA),--data $(DATA)); done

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
