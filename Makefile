PYTHON ?= python3
BIN := .venv/bin

# On Linux, PyPI's torch brings 5 GB of CUDA libraries. With no NVIDIA GPU, try the CPU build first.
# An empty CPU_INDEX skips the attempt.
CPU_INDEX ?= https://download.pytorch.org/whl/cpu

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/captioner caption data/samples --overlay out

# In the order of their names, the files that have a few long tests do not come last.
test: .venv/installed-extras
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/installed-extras
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# pip also draws on any other source that it is set up with, and can then pair a CPU torch with a
# CUDA torchvision. Such a pair installs without complaint, so only importing it tells.
$(BIN)/pip:
	$(PYTHON) -m venv .venv
	if [ -n "$(CPU_INDEX)" ] && [ "$$(uname)" = Linux ] && ! command -v nvidia-smi >/dev/null; then \
		$(BIN)/pip install --retries 0 --index-url $(CPU_INDEX) torch torchvision && \
		$(BIN)/python -c "import torchvision" 2>/dev/null || { \
			echo "No working CPU build of torch could be had, so the usual one will be installed."; \
			$(PYTHON) -m venv --clear .venv; \
		}; \
	fi

.venv/installed: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install -e .
	touch $@

.venv/installed-extras: pyproject.toml requirements.txt | $(BIN)/pip
	$(BIN)/pip install -e ".[datasets,dev,meteor,serve,timm,transformers,words,xmp]"
	touch $@ .venv/installed
