BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --constraint constraints.txt
NCCL_BIN := .venv-nccl/bin
QUICK := tests/docs tests/standin $(patsubst %,tests/config/test_%.py,units schema) \
	$(patsubst %,tests/diagnosis/test_%.py,causes paths setup tables) \
	$(patsubst %,tests/sessions/test_%.py,environment nccl_log)

# The tests start thousands of processes, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run quick test test-nccl test-kubernetes gpu-check gpu-wheels lint lab generate clean

run: .venv/.run
	$(BIN)/nccl-exporter $(ARGS)

quick: lint
	$(BIN)/pytest -q -n 2 $(QUICK) $(ARGS)

# GPU tests run last and alone, because the daemons of other tests would yield to their workers.
test: lint .tools/.installed
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder \
		-m "not gpu and not standin and not kubelets" $(ARGS)
	$(BIN)/pytest -m gpu

test-nccl: .venv-nccl/.dev .tools/.installed
	$(NCCL_BIN)/python -m tests.standin $(NCCL_BIN)/pytest -n 3 --dist loadgroup \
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
	grep -v '^torch==' constraints.txt | cat - constraints-nccl.txt > .venv-nccl/constraints.txt
	$(NCCL_BIN)/pip install --quiet --constraint .venv-nccl/constraints.txt --editable '.[dev]'
	touch $@

.tools/.installed: .ci/tools tests/grafana/panels/package-lock.json
	bash .ci/tools
	mkdir -p .tools && touch $@
