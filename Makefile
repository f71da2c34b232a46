PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo test test-vm lint generate chaos bench

install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "gpurefit needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[lab,dev]'
	@touch $@

demo: install
	$(BIN)/gpurefit demo

# End-to-end tests often wait, so more processes than cores still pays. They start hundreds of
# interpreters, and each would compile our source anew where PYTHONDONTWRITEBYTECODE is set.
test: install
	$(BIN)/python -m compileall -q activities cli kube lab models scheduler worker workflows
	$(BIN)/pytest --numprocesses 3 --dist worksteal

test-vm: install
	GPUREFIT_TEST_VM=1 $(BIN)/pytest tests/vm

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The JSON Schemas, the policy reference, the chart's schema and its dashboard.
generate: install
	$(BIN)/python -m tools.generate

# Every fault test, with the forms that are too slow for CI.
chaos: install
	GPUREFIT_CHAOS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal tests/chaos tests/e2e

# Over an hour, on a machine with nothing else to do. docs/performance.md names the traces.
TRACES ?= ../shared/traces
bench: install
	$(BIN)/python -m benchmarks.planning --repeats 5
	$(BIN)/python -m benchmarks.gangs
	$(BIN)/python -m benchmarks.upgrade --work 5
	$(BIN)/python -m benchmarks.upgrade --work 30
	$(BIN)/python -m benchmarks.upgrade --nodes 100 --workers 3
	$(BIN)/python -m benchmarks.upgrade --nodes 100 --workers 3 --kill-after 15
	$(BIN)/python -m benchmarks.upgrade --nodes 500 5000 --parallel 40 --pods 3
	$(BIN)/python -m benchmarks.fault_to_cordon
	$(BIN)/python -m benchmarks.queued_pods --seconds 20
	$(BIN)/python -m benchmarks.philly $(TRACES)/philly-jobs.csv
	$(BIN)/python -m benchmarks.fault_replay $(TRACES)/infinitehbd-faults.json --patience 660
