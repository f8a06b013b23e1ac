"""The real inventory, checks and agent on a machine of the gallery."""

import asyncio
import copy
import random
from types import SimpleNamespace

import pytest

from nccl_exporter.checks.runner import Checker
from nccl_exporter.config.schema import Config
from nccl_exporter.hardware.inventory import read_inventory
from nccl_exporter.model.checks import CheckMemory
from nccl_exporter.model.sessions import Software
from nccl_exporter.rounds.agent import Agent
from tests.gallery.machine import build


class Watch:
    """Its clock moves 30 s at each pass."""

    def __init__(self, machine, loop, config):
        self.machine, self._run, self.time = machine, loop.run_until_complete, 0.0
        health = {"sysfs": str(machine.sysfs), **config.pop("health", {})}
        env = machine.env | config.pop("env", {})
        self.config = Config.model_validate({"node": "n", "health": health, "env": env, **config})
        self.checker = Checker(CheckMemory())
        self.restart()
        self._start_agent()

    def copy(self):
        """Another that has seen the same, and goes on by itself."""
        twin = copy.copy(self)
        # The lock and the reads belong to the event loop.
        shared = (self.checker._one_pass, self.checker._reads)
        twin.checker = copy.deepcopy(self.checker, {id(each): each for each in shared})
        twin.checker._now = lambda: twin.time
        twin._start_agent()
        return twin

    def _start_agent(self):
        runtime = SimpleNamespace(
            now=lambda: self.time,
            checks=lambda: self.checker.report(),
            software=Software(),
            changed=lambda: None,
        )
        self.agent = Agent(runtime, self.config, self.inventory, random.Random(0))

    def restart(self):
        self.inventory = self._run(read_inventory(self.config))
        self.checker = Checker(self.checker.memory(), lambda: self.time)

    def sysfs(self, passes=1, seconds=30, **options):
        """Makes passes over sysfs, and returns the reason, part and cause of each bad result."""
        for _ in range(passes):
            self.time += seconds
            self._run(self.checker.check_sysfs(self.config, self.inventory, **options))
            self.agent.update_findings()
        return self.results("bad")

    def both(self, passes=1, seconds=30):
        for _ in range(passes):
            self.sysfs(seconds=seconds)
            self._run(self.checker.check_nvml(self.config, self.inventory))
        return self.results("bad")

    def results(self, verdict):
        results = self.checker.report().results
        return [(each.reason, each.name, each.cause) for each in results if each.verdict == verdict]

    def findings(self):
        """The component, the port or else the device, the reason and the cause of each."""
        self.agent.update_findings()
        return [(f.component, f.nic or f.device, f.reason, f.cause) for f in self.agent.findings]

    def saw(self):
        return [each.saw for each in self.checker.report().results if each.verdict == "bad"]

    def ports(self):
        return sorted(nic.name.removesuffix(":1") for nic in self.checker.report().nics)


@pytest.fixture
def watch(tmp_path, monkeypatch):
    """Takes a machine or its name in the gallery, and config keys."""
    loop = asyncio.new_event_loop()
    # The machine that runs the tests may have only just booted, and may have GPUs of its own.
    monkeypatch.setattr("nccl_exporter.checks.runner.BOOT_INTERVALS", 0)
    monkeypatch.setattr("nccl_exporter.checks.reads.WAIT_SECONDS", 60)
    monkeypatch.setattr("nccl_exporter.hardware.gpu_access.DEVICE_FILES", f"{tmp_path}/nvidia[0-9]")
    monkeypatch.setattr("nccl_exporter.hardware.gpu_access.DRIVER_RECORDS", str(tmp_path))
    monkeypatch.delenv("NVIDIA_VISIBLE_DEVICES", raising=False)

    def start(machine, **config):
        machine = build(machine, tmp_path) if isinstance(machine, str) else machine
        for name, value in machine.nvml.env.items():
            monkeypatch.setenv(name, value)
        return Watch(machine, loop, config)

    yield start
    loop.close()
