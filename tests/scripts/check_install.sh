#!/usr/bin/env bash
# check_install.sh BIN TORCH: installs the committed tree as users do, and uses it outside it.
set -euo pipefail
bin=$1 torch=$2 checkout=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
git clone --quiet "$checkout" clone
"$bin/python" -m venv env
export TORCHBENCH_NATIVE_CACHE=$scratch/cache

ten_loads() { test "$(env/bin/python -m torchbench_native.load --demo | grep -c Observer)" = 10; }
compiled_in() { find "$1" -name '_core_*.so' 2>/dev/null | grep -q .; }

echo "== a wheel made from the sdist, where there is no torch"
"$bin/python" -m build --outdir dist clone >build.log 2>&1 || { cat build.log; exit 1; }
env/bin/pip install --quiet --no-compile dist/*.whl "torch==$torch"
env/bin/torchbench-native parse clone/tests/data/observer-logs/load.log | grep "NET latency"

echo "== a build that is killed, then two at once"
timeout --signal=INT 10 env/bin/torchbench-native build || true
rm -f cache/*.so
env/bin/torchbench-native build &
ten_loads
wait $!
compiled_in cache

echo "== a git URL, in a new environment that has only torch, compiles at once"
rm -r cache env
"$bin/python" -m venv env
env/bin/pip install --quiet --no-compile "torch==$torch"
env/bin/pip install --quiet --no-compile --no-cache-dir "git+file://$scratch/clone"
compiled_in env
CXX=no-such-compiler ten_loads
test ! -e cache
