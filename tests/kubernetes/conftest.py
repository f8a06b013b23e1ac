import pytest

from tests.kubernetes.gpu_cluster import GpuCluster


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with GpuCluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed and (release := item.funcargs.get("release")):
        report.sections.append(("the pods' logs", release.story()))
    return report
