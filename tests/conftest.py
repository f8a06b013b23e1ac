import gc
import glob
import os
import signal
from collections import Counter

import pytest
from hypothesis import HealthCheck, settings

from tests.standin.node import on_standin
from tests.support.faketime import FakeTime
from tests.support.tools import ROOT, running

pytest_plugins = ["tests.gallery.watch"]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# A daemon looks for its zone, and must not ask a cluster that the tests happen to run in.
os.environ.pop("KUBERNETES_SERVICE_HOST", None)
os.environ["SLURM_CONF"] = ""
# A shell starts background jobs with SIGINT ignored, which the tests' children would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The simulations keep millions of small objects, and make few cycles.
gc.set_threshold(100_000)


def pytest_configure(config):
    config.addinivalue_line("markers", "long: needs no root, but is too long for `make test`")
    config.addinivalue_line("markers", "system: needs root or a system package")
    config.addinivalue_line("markers", "real_gpu: a GPU test that the stand-in cannot run")
    config.addinivalue_line("markers", "standin: makes its own stand-in nodes; all of tests/nccl")
    config.addinivalue_line("markers", "kubelets: runs real kubelets; all of tests/kubernetes")


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.path.is_relative_to(ROOT / "tests/nccl"):
            item.add_marker("standin")
            item.add_marker(pytest.mark.timeout(900))
        if item.path.is_relative_to(ROOT / "tests/kubernetes"):
            item.add_marker("kubelets")
            item.add_marker(pytest.mark.timeout(1200))
        if item.path.parent.name in ("cluster", "deploy", "doctor", "grafana", "lab", "story"):
            item.add_marker("system")
        if item.get_closest_marker("real_gpu"):
            item.add_marker("gpu")
        if config.getoption("loadgroup", False):
            item.add_marker(pytest.mark.xdist_group(group(item)))
    yield
    if config.getoption("loadgroup", False):
        # Files of a few tests hold the long scenarios, which would leave the CPU idle at the end.
        sizes = Counter(map(group, items))
        items.sort(key=lambda item: 0 if group(item) == "gpu" else sizes[group(item)])


def group(item):
    """GPU tests share one node, where each one's workers would be another's tenants."""
    return "gpu" if item.get_closest_marker("gpu") else f"{item.path.parent.name}-{item.path.stem}"


def needs_real_gpu(item):
    return item.get_closest_marker("real_gpu" if on_standin() else "gpu") is not None


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    running.plain = not any(map(item.get_closest_marker, ("system", "gpu", "standin", "kubelets")))
    if needs_real_gpu(item) and (on_standin() or not glob.glob("/dev/nvidia*")):
        pytest.skip("there is no NVIDIA GPU")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not needs_real_gpu(item):
        report.outcome = "failed"
        report.longrepr = f"only tests that need a real GPU may skip in CI: {report.longrepr}"
    return report


@pytest.fixture
def faketime(tmp_path):
    return FakeTime(tmp_path)
