PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test lint docs test-slow test-clients test-install bench

demo: $(READY)
	@echo "--- A correct loop passes:"
	$(BIN)/messages-replay run parallel-site-check -- $(BIN)/python examples/agent.py
	@echo "--- A loop that answers only the first call, and hides the error, is explained:"
	$(BIN)/messages-replay run parallel-site-check -- $(BIN)/python examples/broken_agent.py; test $$? -eq 1

# COVERAGE=1 measures branch coverage, and fails below the floor in pyproject.toml.
test: $(READY)
ifdef COVERAGE
	$(BIN)/coverage erase
	$(BIN)/coverage run -m pytest -q -n auto
	$(BIN)/coverage combine -q
	$(BIN)/coverage report
else
	$(BIN)/python -m pytest -q -n auto
endif

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/messages-replay rules --markdown > docs/rules.md
	$(BIN)/python scripts/make_reference.py > docs/api.md
	$(BIN)/python scripts/make_cassettes.py

test-slow: $(READY)
	$(BIN)/python -m pytest -q -n auto -m slow
	$(MAKE) test-clients test-install

test-clients: $(READY)
	tests/clients/run

test-install: $(READY)
	$(BIN)/python scripts/check_install.py

bench: $(READY)
	bench/run

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q --disable-pip-version-check -e '.[dev]'
	touch $@
