PYTHON ?= python3
BIN := .venv/bin

# On Linux, PyPI's torch brings 5 GB of CUDA libraries. With no NVIDIA GPU, try the CPU build first.
# An empty CPU_INDEX skips the attempt.
CPU_INDEX ?= https://download.pytorch.org/whl/cpu

.PHONY: demo test lint

# An environment whose Python is too old, or is gone, is made again.
IS_RECENT := -c "import sys; sys.exit(sys.version_info < (3, 11))"
ifneq ($(shell $(BIN)/python $(IS_RECENT) 2>/dev/null && echo yes),yes)
CLEAR := --clear
.PHONY: $(BIN)/pip .venv/installed .venv/installed-extras
endif

demo: .venv/installed
	$(BIN)/captioner caption data/samples --overlay out

# In the order of their names, the files that have a few long tests do not come last.
# A fault of the machine, such as a full disk, fails hundreds, so the run stops and reports early.
test: .venv/installed-extras
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder --maxfail 20

lint: .venv/installed-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Debian 12's own pip is too old to read the CPU index, hence --upgrade-deps.
# pip also draws on any other source that it is set up with, and can then pair a CPU torch with a
# CUDA torchvision. Such a pair installs without complaint, so only importing it tells.
$(BIN)/pip:
	@$(PYTHON) $(IS_RECENT) || { \
		echo "captioner needs Python 3.11 or newer. Name one, as in: make PYTHON=python3.12"; \
		exit 1; \
	}
	$(PYTHON) -m venv $(CLEAR) --upgrade-deps .venv
	if [ -n "$(CPU_INDEX)" ] && [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then \
		$(BIN)/pip install --retries 0 --index-url $(CPU_INDEX) torch torchvision && \
		$(BIN)/python -c "import torchvision" 2>/dev/null || { \
			echo "No working CPU build of torch could be had, so the usual one will be installed."; \
			$(PYTHON) -m venv --clear --upgrade-deps .venv; \
		}; \
	fi

.venv/installed: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/installed-extras: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install -e ".[datasets,dev,meteor,ocr,serve,timm,transformers,words,xmp]"
	touch $@ .venv/installed
