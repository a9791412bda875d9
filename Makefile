BIN := .venv/bin
UV := $(or $(shell command -v uv),.uv/bin/uv)
export UV_SYSTEM_CERTS ?= 1
# Unlike pip, uv compiles no bytecode by default; where Python may not cache it, every import takes four times as long.
export UV_COMPILE_BYTECODE ?= 1

.PHONY: install demo reproduce test test-unit lint constraints

install: .venv/installed

# From /, because inside the checkout pyenv refuses to run any python3 until it has the one in .python-version.
.uv/bin/uv:
	cd / && python3 -m venv --clear "$(CURDIR)/.uv"
	.uv/bin/python -m pip install --quiet uv

# uv finds or downloads the Python in .python-version. An environment of another version, or a broken one, is replaced.
# The marker is absent after an interrupted installation, whose packages may be incomplete.
.venv/installed: pyproject.toml constraints.txt .python-version | $(UV)
	$(BIN)/python -c 'import sys; sys.exit(sys.prefix == sys.base_prefix or not sys.version.startswith("$(shell cat .python-version)."))' \
		2>/dev/null || { rm -rf .venv && $(UV) venv --quiet .venv; }
	test -f $@ && rm $@ || reinstall=--reinstall; \
		$(UV) pip install --quiet $$reinstall --python $(BIN)/python --constraint constraints.txt --editable '.[dev]'
	touch $@

constraints: | $(UV)
	$(UV) pip compile --quiet --upgrade --extra dev --no-annotate --custom-compile-command 'make constraints' \
		--output-file constraints.txt pyproject.toml

demo: install
	$(BIN)/python tune/search.py --space contrastive --data demo --trials 8
	$(BIN)/python -m conslt.train --from-best --name contrastive-demo
	$(BIN)/conslt report --name contrastive-demo

# The headline table of docs/results.md, from new runs. Rerun it to resume.
reproduce: install
	$(BIN)/python benchmarks/reproduction/train.py headline --directory runs --records runs/records
	$(BIN)/python benchmarks/reproduction/tables.py headline seeds --records runs/records

# The test processes occupy both cores, so further threads of torch, NumPy or scikit-learn would only spin.
test test-unit: export OMP_NUM_THREADS = 1

test: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal

test-unit: install
	$(BIN)/python -m pytest --numprocesses 2 --dist worksteal -m "not integration"

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
