#!/usr/bin/env bash
# run_elsewhere.sh UV PYTHON REQUIREMENT...: the Python tests, against an installed copy of the
# package in a new environment.
set -euo pipefail
uv=$1 python=$2
shift 2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export UV_SYSTEM_CERTS=1

"$uv" venv --quiet --python "$python" "$scratch/env"
"$uv" pip install --quiet --no-cache --python "$scratch/env" "$@" ".[test]"
cp -r tests benchmarks docs examples README.md pyproject.toml "$scratch"
cd "$scratch"
env/bin/torchbench-native build
env/bin/torchbench-native doctor
env/bin/python -m pytest -n 2 --dist worksteal
