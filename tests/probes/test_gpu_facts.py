"""What only a GPU node would meet."""

from types import SimpleNamespace

from nccl_exporter.probes.host_copy import cpus_near, host_footprint


def test_nvmls_address_finds_the_gpus_cpus(tmp_path):
    (device := tmp_path / "bus/pci/devices/0000:9b:00.0").mkdir(parents=True)
    (device / "local_cpulist").write_text("4-5,12\n")
    assert cpus_near("00000000:9B:00.0", str(tmp_path)) == {4, 5, 12}


def test_pinned_memory_counts_as_torch_rounds_it():
    rank = SimpleNamespace(on_gpu=True)
    assert [host_footprint(rank, size) for size in (1024, 1025)] == [1024, 2048]
