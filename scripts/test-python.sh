#!/bin/sh
# Builds the wheel, installs it in a virtual environment under build/, and runs ruff, mypy and the
# tests that need no framework. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."
venv=$PWD/build/python/venv

scripts/build-wheel.sh
"$venv/bin/pip" install -q 'ruff==0.17.*' 'mypy==2.5.*' pytest numpy
"$venv/bin/pip" install -q --force-reinstall build/python/dist/gpupool-*.whl

"$venv/bin/ruff" check --output-format concise .
"$venv/bin/ruff" format --check src/python tests/python bench scripts tests/layers
"$venv/bin/mypy"
"$venv/bin/pytest" --ignore tests/python/frameworks "$@"
