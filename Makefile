PYTHON ?= python3
UV := .tools/bin/uv
BIN := .venv/bin
OLDEST := .tools/oldest
export UV_PYTHON_DOWNLOADS := never

.PHONY: setup demo test test-oldest bench lint format

setup: $(UV)
	@$(UV) sync --quiet --locked --all-extras --python .tools/bin/python

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet --disable-pip-version-check uv

demo: setup
	@$(BIN)/offtake demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# Old releases warn of one another, so deprecations are not errors here.
test-oldest: $(UV)
	UV_PROJECT_ENVIRONMENT=$(OLDEST) $(UV) sync --quiet --locked --all-extras --python .tools/bin/python
	$(UV) pip compile --quiet --python $(OLDEST) --extra all --resolution lowest-direct \
		--only-binary :all: pyproject.toml > $(OLDEST)/requirements.txt
	$(UV) pip install --quiet --python $(OLDEST) --requirement $(OLDEST)/requirements.txt
	$(OLDEST)/bin/pytest --numprocesses 2 --dist loadfile \
		-W ignore::DeprecationWarning -W ignore::PendingDeprecationWarning $(ARGS)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: setup
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .
