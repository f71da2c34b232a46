PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo compile test test-fast vm vm-up test-vm bench-vm lint generate chaos chaos-sample bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "gpurefit needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[lab,dev]'
	@touch $@

demo: install
	$(BIN)/gpurefit demo

# The tests start hundreds of interpreters, and each would compile our source anew where
# PYTHONDONTWRITEBYTECODE is set.
compile: install
	$(BIN)/python -m compileall -q $(dir $(wildcard */__init__.py))

# End-to-end tests often wait, so more processes than cores still pays.
test: compile
	$(BIN)/pytest --numprocesses 3 --dist worksteal

test-fast: compile
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal --fast

# A real node in QEMU; see docs/real-node.md. It needs two cores to itself.
vm: compile
	$(BIN)/python -m tests.vm.node

vm-up: compile
	$(BIN)/python -m tests.vm.by_hand

test-vm: vm
	GPUREFIT_TEST_VM=1 $(BIN)/pytest --verbose --durations 0 --durations-min 5 tests/vm

bench-vm: compile
	$(BIN)/python -m tests.vm.time_out_of_service

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The JSON Schemas, the policy reference, the chart's schema and its dashboard.
generate: install
	$(BIN)/python -m tools.generate

# Every test, with the long forms and the model test's long run.
chaos: compile
	GPUREFIT_CHAOS=1 $(BIN)/pytest --numprocesses 3 --dist worksteal

# A few of the long tests. Each commit draws others, and `make chaos-sample SEED=...` repeats a draw.
SEED ?= $(shell git rev-parse HEAD || date +%F)
chaos-sample: compile
	$(BIN)/pytest --numprocesses 2 --dist worksteal --verbose --long-sample $(SEED)

# About three hours, on a machine with nothing else to do. docs/performance.md names the traces.
TRACES ?= ../shared/traces
OTHER_DATES := $(addprefix 2017-,10-02 10-06 10-10 10-13 10-20 10-24 10-27 11-03 11-07 11-10)
bench: install
	$(BIN)/python -m benchmarks.planning --repeats 5
	$(BIN)/python -m benchmarks.snapshots
	$(BIN)/python -m benchmarks.gangs
	$(BIN)/python -m benchmarks.upgrade --work 5 --beside-release 3
	$(BIN)/python -m benchmarks.upgrade --work 30
	$(BIN)/python -m benchmarks.upgrade --nodes 100 --workers 3 --small
	$(BIN)/python -m benchmarks.upgrade --nodes 100 --workers 3 --small --kill-after 15
	$(BIN)/python -m benchmarks.upgrade --nodes 5000 --parallel 40 --pods 3 --kill-after 180 --restart --abort-after 330
	$(BIN)/python -m benchmarks.fault_to_cordon --nodes 200 --faults 40 --burst 50 --beside-release 3
	$(BIN)/python -m benchmarks.live_page
	$(BIN)/python -m benchmarks.queued_pods --seconds 20
	$(BIN)/python -m benchmarks.philly $(TRACES)/philly-jobs.csv
	$(BIN)/python -m benchmarks.philly $(TRACES)/philly-jobs.csv --brief --date $(OTHER_DATES)
	$(BIN)/python -m benchmarks.thetagpu $(TRACES)/thetagpu-jobs.csv
	$(BIN)/python -m benchmarks.philly_steps $(TRACES)/philly-jobs.csv
	$(BIN)/python -m benchmarks.fault_replay $(TRACES)/infinitehbd-faults.json --patience 660
	$(BIN)/python -m benchmarks.fleet_report $(TRACES)/infinitehbd-faults.json
	$(BIN)/python -m benchmarks.variability $(TRACES)/gpu-variability
	$(BIN)/python -m benchmarks.slow_nodes $(TRACES)/lingjun-topo.csv
