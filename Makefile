PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip
INSTALL := $(PIP) install --quiet --constraint constraints.txt

# PyPI's PyTorch for Linux brings gigabytes of CUDA, which only a machine with a GPU needs.
ifeq ($(shell uname -s)$(shell nvidia-smi -L >/dev/null 2>&1 && echo gpu),Linux)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif

.PHONY: run test test-long lint install

run: $(VENV)/.installed
	$(BIN)/ar4e train $(ARGS)

test: $(VENV)/.installed-dev
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal $(ARGS)

test-long: $(VENV)/.installed-dev
	$(BIN)/pytest -m long $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed

# The CPU index is optional, and pip reports an unreachable one as a dependency conflict.
$(VENV)/.torch: constraints.txt
	$(PYTHON) -m venv $(VENV)
	@$(if $(TORCH_INDEX),echo "Installing PyTorch's CPU build."; \
		$(INSTALL) --no-deps --index-url $(TORCH_INDEX) --retries 1 torch >$@.log 2>&1 \
		|| echo "The CPU build is not available (see $@.log); using PyPI's larger build.")
	touch $@

$(VENV)/.installed: $(VENV)/.torch pyproject.toml
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.torch pyproject.toml
	$(INSTALL) --editable '.[all,dev]'
	touch $@ $(VENV)/.installed
