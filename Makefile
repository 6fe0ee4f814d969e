# Needs only Python 3.15 and make. If python3 is another, use `make PYTHON=path/to/python3.15 ...`.
PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
DEMO := outputs/$(shell date +%Y-%m-%d_%H-%M-%S)_demo

.PHONY: setup demo test test-slow test-all lint docs bench weights tuned-weights wheel

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv

# --inexact leaves in place what you added yourself, such as finitevolX.
setup: $(UV)
	$(UV) sync --quiet --locked --inexact --compile-bytecode --python $(PYTHON)
	$(BIN)/python -m compileall -q src

demo: setup
	$(BIN)/python train.py scheme=learned_weno grid=8km experiment=demo out=$(DEMO)
	$(BIN)/python evaluate.py run=$(DEMO)

test: setup
	$(BIN)/pytest -n 2

test-slow: setup
	$(BIN)/pytest -n 2 -m slow

test-all: test test-slow

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

docs: setup
	$(BIN)/mkdocs build --strict

# On a GPU: make bench DEVICE=gpu
DEVICE ?= cpu
bench: setup
	$(BIN)/python scripts/benchmark.py --device $(DEVICE)
	$(BIN)/python scripts/benchmark_commands.py --device $(DEVICE)
	$(if $(filter cpu,$(DEVICE)),$(BIN)/python scripts/benchmark_cores.py)

# Installs the wheel in a new environment, and runs a forecast from outside the checkout.
wheel: $(UV)
	$(UV) build --quiet --wheel
	$(UV) export --quiet --locked --no-dev --no-emit-project --no-hashes -o dist/versions.txt
	cd $$(mktemp -d) && $(CURDIR)/$(UV) venv --quiet --python $(PYTHON) && \
	$(CURDIR)/$(UV) pip install --quiet -c $(CURDIR)/dist/versions.txt $(CURDIR)/dist/*.whl && \
	example=$$(.venv/bin/python -c 'import geohybrid as gh; gh.load_scheme("learned_weno"); print(gh.get_example_path())') && \
	.venv/bin/geohybrid-evaluate scheme=weno5 data.path=$$example \
		eval.days=2 eval.climate_years=0 eval.inspect=false cache=cache && rm -r $$PWD

weights: setup
	$(BIN)/python train.py experiment=shipped resume=true
	$(BIN)/python scripts/export_weights.py outputs/shipped/3 learned_weno

tuned-weights: setup
	for job in layers tracers; do \
		$(BIN)/python train.py experiment=shipped_$$job out=outputs/shipped_$$job resume=true && \
		$(BIN)/python scripts/export_weights.py outputs/shipped_$$job learned_weno_$$job || exit; \
	done
