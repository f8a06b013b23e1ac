import asyncio

import pytest

from nccl_exporter.checks.runner import Checker
from nccl_exporter.config.schema import Config
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.model.checks import CheckMemory


class Watch:
    """The real checks on a made-up machine, with a clock that moves 30 s at each pass."""

    def __init__(self, machine, loop, config):
        self.machine, self._run, self.time = machine, loop.run_until_complete, 0.0
        health = {"sysfs": str(machine.sysfs), **config.pop("health", {})}
        self.config = Config.model_validate({"health": health, **config})
        self.checker = Checker(CheckMemory())
        self.restart()

    def restart(self):
        self.inventory = self._run(read_inventory(self.config))
        self.checker = Checker(self.checker.memory(), lambda: self.time)

    def sysfs(self, passes=1, seconds=30, **options):
        """Makes passes over sysfs, and returns the reason, part and cause of each bad result."""
        for _ in range(passes):
            self.time += seconds
            self._run(self.checker.check_sysfs(self.config, self.inventory, **options))
        return self.results("bad")

    def both(self, passes=1, seconds=30):
        for _ in range(passes):
            self.sysfs(seconds=seconds)
            self._run(self.checker.check_nvml(self.config, self.inventory))
        return self.results("bad")

    def results(self, verdict):
        results = self.checker.report().results
        return [(each.reason, each.name, each.cause) for each in results if each.verdict == verdict]

    def saw(self):
        return [each.saw for each in self.checker.report().results if each.verdict == "bad"]

    def ports(self):
        return sorted(nic.name.removesuffix(":1") for nic in self.checker.report().nics)


@pytest.fixture
def watch(tmp_path, monkeypatch):
    """Takes a machine or a function that makes one, and config keys."""
    loop = asyncio.new_event_loop()
    # The machine that runs the tests may have only just booted.
    monkeypatch.setattr("nccl_exporter.checks.runner.BOOT_INTERVALS", 0)
    monkeypatch.setattr("nccl_exporter.checks.reads.WAIT_SECONDS", 60)

    def start(machine, **config):
        machine = machine(tmp_path) if callable(machine) else machine
        for name, value in machine.nvml.env.items():
            monkeypatch.setenv(name, value)
        return Watch(machine, loop, config)

    yield start
    loop.close()
