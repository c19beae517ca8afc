# Each target does its own set-up, in a virtual environment inside this folder.
PYTHON ?= python3
TORCH ?= 2.13.0
BIN := $(CURDIR)/.venv/bin
CMAKE_BUILD := $(CURDIR)/build/cmake
# Without bytecode, every worker would compile torch and this package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test test-executorch lint test-cpp test-python browser test-install test-manual test-on test-models fuzz bench gpu-wheels gpu-check clean

demo: .venv/ready
	$(BIN)/python -m torchbench_native.load --demo

test: lint test-cpp test-python

# The tests that need no native extension. CXX makes one that does need it fail at once.
QUICK := stats sampling syntax results report test_options.py
quick: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	CXX=false TORCHBENCH_NATIVE_CACHE=$(CURDIR)/build/no-extension $(BIN)/python -m pytest -q -n 2 \
		$(addprefix tests/,$(QUICK)) $(addprefix --ignore=tests/report/test_,browser.py notebooks.py)

lint: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/clang-format --dry-run -Werror csrc/*/* tests/cpp/* benchmarks/*/*.cpp

test-cpp: .venv/ready-dev
	$(BIN)/cmake -S . -B $(CMAKE_BUILD) -G Ninja -DCMAKE_MAKE_PROGRAM=$(BIN)/ninja \
		-DPython_EXECUTABLE=$(BIN)/python -DTORCHBENCH_WERROR=ON
	$(BIN)/cmake --build $(CMAKE_BUILD) --parallel 2
	$(BIN)/ctest --test-dir $(CMAKE_BUILD) --output-on-failure

# With the extension that CMake built; test-on covers the first-use build, and
# test-install the one in setup.py.
test-python: test-cpp browser
	bash tests/scripts/install_git_lfs.sh
	TORCHBENCH_CMAKE_BUILD=$(CMAKE_BUILD) TORCHBENCH_NATIVE_CACHE=$(CMAKE_BUILD) \
		$(BIN)/python -m pytest -n 2 --dist worksteal

browser: .venv/ready-dev
	bash tests/scripts/install_browser.sh $(BIN)

test-manual: test-cpp
	TORCHBENCH_NATIVE_CACHE=$(CMAKE_BUILD) $(BIN)/python -m pytest -n 2 --dist worksteal tests/manual.py

test-install: .venv/ready-dev
	bash tests/scripts/check_install.sh $(BIN) $(TORCH)

# The Python tests on other releases, in an environment that is then deleted:
# make test-on WITH="torch==2.9.1 torchao==0.14.1" PYTHON=python3.10
test-on: .venv/ready-dev
	bash tests/scripts/run_elsewhere.sh $(BIN)/uv $(PYTHON) $(or $(WITH),torch)

# torchvision needs PyPI's own torch, a build of several GB, so this has its own environment.
test-models: .venv-models/ready
	.venv-models/bin/python -m pytest -n 2 tests/published_models.py tests/real_projects.py \
		tests/model_families.py

# Each release of ExecuTorch needs its own torch. This one goes with that environment's.
test-executorch: .venv-models/ready
	.venv-models/bin/python -m pip install --quiet --no-compile executorch==1.5.1 torch==2.14.1
	.venv-models/bin/python -c "import executorch.runtime"
	.venv-models/bin/python -m pytest -k "executorch or .pte"

fuzz: .venv/ready-dev
	$(BIN)/python -m pip install --quiet atheris
	for target in observer inputs formats; do \
		$(BIN)/python tests/scripts/fuzz.py $$target -max_total_time=$(or $(SECONDS),600) || exit; done
	$(BIN)/python tests/scripts/damage.py

bench: .venv/ready-dev $(if $(ONLY),$(if $(filter profile_overhead named_models memory_prediction,$(ONLY)),.venv-models/ready),.venv-models/ready)
	$(if $(filter other_tools trace_figures trace_reading,$(or $(ONLY),other_tools)),$(MAKE) .venv-peers/ready)
	$(BIN)/python -m benchmarks $(ONLY)

# These two use $(PYTHON) as it is, since a machine with a GPU may have no network.
gpu-wheels:
	$(PYTHON) -m benchmarks.gpu_check --gather $(or $(FOR_PYTHON),3.12)

gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(or $(DEVICE),cuda)

clean:
	rm -rf wheels .venv .venv-models .venv-peers build *.egg-info

.venv/ready: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet torch==$(TORCH) --editable .
	touch $@

.venv/ready-dev: .venv/ready
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@

.venv-models/ready: pyproject.toml
	$(PYTHON) -m venv .venv-models
	.venv-models/bin/python -m pip install --quiet --no-compile torch==2.14.1 torchvision==0.29.1 \
		kornia pytorchvideo timm torch-tb-profiler \
		mmsegmentation==1.2.2 mmcv-lite==2.1.0 ftfy regex --editable ".[test,mmengine,plots]"
	touch $@

.venv-peers/ready:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/python -m pip install --quiet torch==$(TORCH) "transformers<5" \
		optimum-benchmark==0.6.0 pytest-benchmark HolisticTraceAnalysis==0.5.0
	touch $@
