# Every target sets up what it needs: a virtual environment, and a clang where there is none.

PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

# Packages are installed without bytecode, for speed; Python then caches what is really used.
unexport PYTHONDONTWRITEBYTECODE

# Puts the commands, and a clang that can ask a policy, first on PATH. CLANG=... picks another.
WITH_TOOLS = CLANG="$${CLANG:-$$("$(BIN)/es_toolchain")}" && test -n "$$CLANG" && export CLANG && \
	export PATH="$(BIN):$$(dirname "$$(readlink -f "$$(command -v "$$CLANG")")"):$$PATH" &&
PYTEST = pytest --numprocesses=auto --maxprocesses=8 --dist=loadfile -q

.PHONY: demo test test-all lint bench bench-quick clean

demo: $(VENV)/.core
	@$(WITH_TOOLS) sh demo/run.sh

test: $(VENV)/.test
	$(WITH_TOOLS) $(PYTEST) -m "not slow"

test-all: $(VENV)/.all
	$(WITH_TOOLS) $(PYTEST) $(PYTEST_ARGS)

lint: $(VENV)/.all
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

bench: $(VENV)/.bench
	$(WITH_TOOLS) python benchmarks/pretrained.py
	$(WITH_TOOLS) python benchmarks/learning.py
	$(WITH_TOOLS) python benchmarks/learning.py --alone

bench-quick: $(VENV)/.bench
	$(WITH_TOOLS) python benchmarks/learning.py --alone --only defaults pycma nevergrad

clean:
	rm -rf build $(VENV)

EXTRAS.test = [test,gym]
EXTRAS.all = [test,test-all,lint,dask,gym,sweep,tensorflow]
EXTRAS.bench = [bench,gym]

$(VENV)/.core $(VENV)/.test $(VENV)/.all $(VENV)/.bench: setup.cfg | $(VENV)/bin/pip
	"$(BIN)/pip" install --quiet --disable-pip-version-check --no-compile -e ".$(EXTRAS$(suffix $@))"
	@touch $@

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)
