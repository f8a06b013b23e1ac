BIN := .venv/bin
INSTALL := pip install --quiet --no-cache-dir --disable-pip-version-check
PIP := $(BIN)/$(INSTALL) --constraint constraints.txt
NCCL_BIN := .venv-nccl/bin
BY_FILE := --dist loadgroup --no-loadscope-reorder

# The tests start thousands of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-long test-system test-nccl test-kubernetes
.PHONY: gpu-check gpu-wheels lint lab generate lock clean

run: .venv/.run
	$(BIN)/nccl-exporter $(ARGS)

# Needs no root, and installs only Python packages, into .venv.
test test-long: export MPLCONFIGDIR := $(CURDIR)/.venv/matplotlib
test: .venv/.dev
	$(BIN)/pytest -n 4 --dist worksteal \
		-m "not (long or system or gpu or standin or kubelets)" $(ARGS)

test-long: .venv/.dev
	$(BIN)/pytest -n 3 --dist worksteal -m "long and not (system or gpu)" $(ARGS)

# These three need root. `.ci/tools` lists the system packages that it is about to install.
# GPU tests run last and alone, because the daemons of other tests would yield to their workers.
test-system: .venv/.dev .tools/.installed
	$(BIN)/pytest -n 4 $(BY_FILE) -m "system and not (gpu or standin)" $(ARGS)
	$(BIN)/pytest -m gpu

test-nccl: .venv-nccl/.dev .tools/.installed
	$(NCCL_BIN)/python -m tests.standin $(NCCL_BIN)/pytest -n 3 $(BY_FILE) \
		-m "gpu or standin" $(ARGS)

test-kubernetes: .venv-nccl/.dev .tools/.installed
	$(NCCL_BIN)/pytest tests/kubernetes $(ARGS)

# For a machine with a real GPU. PYTHON may be the machine's own, with its own torch.
gpu-check:
	$(or $(PYTHON),python3) -m benchmarks.gpu_check $(ARGS)

# Run where there is a network, so that gpu-check needs none.
gpu-wheels:
	$(or $(PYTHON),python3) -m benchmarks.gpu_check.wheels $(ARGS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lab: .venv/.dev .tools/.installed
	$(BIN)/python -m tests.support.lab_demo $(ARGS)

generate: .venv/.dev
	$(BIN)/python -m grafana
	$(BIN)/python -m helm.schema
	$(BIN)/python -m docs.generate

# For installs on bare metal: the tested versions with CUDA, and the build tool. It needs uv.
lock: SHELL := bash
lock:
	echo hatchling | uv pip compile - pyproject.toml --output-file requirements.lock --quiet \
		--constraint constraints-nccl.txt --constraint <(grep -v '^torch==' constraints.txt) \
		--python-version 3.11 --python-platform x86_64-manylinux_2_28 \
		--generate-hashes --no-annotate --custom-compile-command 'make lock'

clean:
	rm -rf .venv .venv-nccl .tools dist

$(BIN)/pip $(NCCL_BIN)/pip:
	bash .ci/venv $(@:/bin/pip=)

.venv/.run: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(PIP) --editable '.[dev]'
	touch $@ .venv/.run

.venv-nccl/.dev: pyproject.toml constraints.txt constraints-nccl.txt | $(NCCL_BIN)/pip
	@echo "installing the CUDA build of torch, 6 GB, into .venv-nccl"
	grep -v '^torch==' constraints.txt | cat - constraints-nccl.txt > .venv-nccl/constraints.txt
	$(NCCL_BIN)/$(INSTALL) --constraint .venv-nccl/constraints.txt --editable '.[dev]'
	touch $@

.tools/.installed: .ci/tools tests/grafana/panels/package-lock.json
	bash .ci/tools
	mkdir -p .tools && touch $@
