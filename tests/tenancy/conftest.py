import pytest

from nccl_exporter.hardware import nvml as nvml_client
from tests.support.kubelet import Kubelet
from tests.support.nvml import FakeNvml
from tests.support.tools import wait_for


@pytest.fixture
def make_nvml(tmp_path, monkeypatch):
    """Puts fake GPUs in the place of any real ones, for this process's children."""

    def make(gpus=4):
        fake = FakeNvml(tmp_path, gpus)
        for name, value in fake.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setenv("CUDA_MPS_PIPE_DIRECTORY", str(tmp_path / "mps"))
        return fake

    yield make
    wait_for(lambda: not nvml_client.stuck(), "the NVML readers to end")


@pytest.fixture
def nvml(make_nvml):
    return make_nvml()


@pytest.fixture
def kubelet():
    with Kubelet() as server:
        yield server
