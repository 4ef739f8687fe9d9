PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed

.PHONY: demo browser libreoffice postgres programs test lint test-transformers install format lock benchmark rivals

demo: $(INSTALLED)
	$(BIN)/mentee demo

# Three test processes keep two cores busy, since many tests wait for a server, a lease or a download.
test: $(INSTALLED)
	$(MAKE) --jobs 3 lint test-transformers programs
	$(BIN)/pytest -n 3 --dist worksteal --ignore tests/test_transformers.py

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-transformers: .venv-transformers/.installed
	PYTHONDONTWRITEBYTECODE= .venv-transformers/bin/pytest tests/test_transformers.py

install: $(INSTALLED)

programs: browser libreoffice postgres

# The page's tests need Chromium. Where it cannot be installed like this, they say that they were skipped.
browser:
	-@which chromium chromium-browser google-chrome | grep -q . || test "$$(id -u)" != 0 \
		|| (apt-get update -qq && apt-get install -qq -y --no-install-recommends chromium >/dev/null)

# Labelled workbooks are opened in LibreOffice. Without it those tests are skipped, and in CI fail.
libreoffice: browser  # Only one apt-get can run at a time.
	-@which soffice | grep -q . || test "$$(id -u)" != 0 \
		|| (apt-get update -qq && apt-get install -qq -y --no-install-recommends libreoffice-calc-nogui >/dev/null)

# The store's tests also run against PostgreSQL with pgvector. Without it they are skipped, and in CI fail.
postgres:
	-@test -x .postgres/bin/pg_ctl || test -n "$$POSTGRES_BIN" \
		|| micromamba create --quiet --yes --prefix "$(CURDIR)/.postgres" --channel conda-forge postgresql=18 pgvector

format: $(INSTALLED)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Pin the newest versions that pyproject.toml allows.
lock: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --no-header --no-annotate \
		pyproject.toml --extra batch --extra documents --extra improve --extra llama --extra mcp --extra parquet \
		--extra postgres --extra ray --extra server --group dev --output-file requirements.txt

benchmark: $(INSTALLED) .venv-rivals/.installed
	$(BIN)/python benchmarks/speed.py --dspy-python .venv-rivals/bin/python

rivals: $(INSTALLED) .venv-rivals/.installed
	$(BIN)/python benchmarks/rivals.py --run

$(INSTALLED): pyproject.toml requirements.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "mentee needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.txt uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --requirement requirements.txt --editable .
	$(BIN)/python -m compileall -q src
	touch $@

# Transformers needs an older `tokenizers` than mentee alone is given, so its tests have an environment of their own.
# PyTorch comes through pip, which may be set up to find a build without CUDA. Only what the tests import gets compiled.
.venv-transformers/.installed: $(INSTALLED)
	$(PYTHON) -m venv .venv-transformers
	.venv-transformers/bin/python -m pip install --quiet --no-compile torch==2.13.0
	grep -v '^tokenizers==' requirements.txt | $(BIN)/uv pip install --quiet --python .venv-transformers/bin/python \
		--requirement - transformers==5.27.1 --editable '.[transformers]'
	touch $@

# DSPy and SetFit get an environment of their own, so that mentee's stays as users have it.
.venv-rivals/.installed: | $(INSTALLED)
	$(PYTHON) -m venv .venv-rivals
	.venv-rivals/bin/python -m pip install --quiet torch==2.13.0 setfit==1.2.0 dspy==3.5.1
	touch $@
