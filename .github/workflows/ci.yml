name: ci

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          # The compatibility tests unpack the released commit.
          fetch-depth: 0
      - uses: actions/setup-python@v6
        with:
          # The runner's own, which the tested image has too; the pods borrow this one's torch.
          python-version: "3.12"
      - name: Make room for CUDA
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      # The lab's network namespaces need root. The runner's conda installs Kubernetes.
      - run: sudo --preserve-env=PIP_EXTRA_INDEX_URL env "PATH=$PATH:$CONDA/bin" bash .ci/run
        env:
          PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
