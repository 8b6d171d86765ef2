PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
PARTS := cli log operations producers projections replay schemas subscription
# The oldest DuckDB that must open state.duckdb. It has wheels up to Python 3.12.
OLD_DUCKDB = $(shell $(PYTHON) -c "import sys; print('1.0.0' if sys.version_info < (3, 13) else '1.4.4')")
# These stay out of the environment itself: Arrow loads pandas where it can, which slows every command.
NOTEBOOK := pandas matplotlib nbclient ipykernel

.PHONY: install compiled demo test test-fast soak lint typecheck bench accuracy clean

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/installed-dev: $(VENV)/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/pip install --quiet --upgrade --no-deps --target $(VENV)/old-duckdb duckdb==$(OLD_DUCKDB)
	$(BIN)/pip install --quiet --upgrade --constraint constraints.txt --target $(VENV)/notebook $(NOTEBOOK)
	touch $@

demo: $(VENV)/installed
	$(BIN)/fabriclog demo

# As an installed wheel is. Tests and benchmarks start many processes.
compiled: $(VENV)/installed-dev
	$(BIN)/python -m compileall -q api $(PARTS) tests/support

# One worker more than two cores, as some tests wait for brokers.
test: compiled
	$(BIN)/pytest --numprocesses 3 --dist loadgroup --quiet

FAST_TESTS = \
	$(addprefix tests/schemas/test_,text.py validation.py wire_format.py hostlists.py) \
	tests/log/test_embedded_log.py \
	$(addprefix tests/producers/,test_placement.py test_append_lines.py live/test_producer.py) \
	$(addprefix tests/producers/importers/test_,events.py kubernetes.py) \
	$(addprefix tests/projections/test_,digest.py identity.py comments.py statements.py) \
	$(addprefix tests/replay/test_,order.py positions.py state.py) \
	tests/project/test_layout.py
test-fast: compiled
	$(BIN)/pytest --numprocesses 3 --quiet -k 'not kafka' $(FAST_TESTS)

SECONDS = 600
soak: compiled
	$(BIN)/python tests/soak.py --seconds $(SECONDS) $(if $(SEED),--seed $(SEED))

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

# mypy cannot follow the package-dir mapping, so it is shown the installed layout through links.
typecheck: $(VENV)/installed-dev
	rm -rf build/typing
	mkdir -p build/typing/fabriclog
	ln -s $(foreach path,$(wildcard api/*.py) api/py.typed $(PARTS),../../../$(path)) build/typing/fabriclog/
	cd build/typing && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy-cache --strict -p fabriclog

bench: compiled
	$(BIN)/python benchmarks/run.py $(BENCH)

accuracy: $(VENV)/installed
	$(BIN)/python benchmarks/accuracy.py $(ACCURACY)
	$(BIN)/python benchmarks/job_accuracy.py $(JOB_ACCURACY)

clean:
	rm -rf $(VENV) build *.egg-info
