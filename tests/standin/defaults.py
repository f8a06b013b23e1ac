"""Stand-in nodes in the shapes of real ones, whose daemons have the default config."""

import os
from contextlib import contextmanager
from dataclasses import replace

from nccl_exporter.config.schema import Config
from tests.standin.fleet import RATES, Fleet
from tests.standin.shapes import SHAPES
from tests.standin.sysfs import write

#: Both are virtual machines. On real bridges, the stand-in would rightly be below its nameplate.
REAL_SHAPES = {"p5": SHAPES["p5"], "pcie": replace(SHAPES["pcie"], bridge_vendor="0x1b36")}


def default_fleet(tmp_path, shape, nodes, **health):
    """Only the budget differs, whose default would have them wait for hours between sessions."""
    config = Config().model_dump(mode="json", include={"schedule", "probes", "busy", "health"})
    config["schedule"]["budget"] = 1
    config["health"] |= health
    # A copy to the host has no pilot, since even the worst PCIe link carries 64 MiB in time.
    rates = {**RATES, "pcie": 600e6}
    return Fleet(tmp_path, config, env={}, rates=rates, nodes=nodes, shape=REAL_SHAPES[shape])


@contextmanager
def tenant_on(node):
    """Has NVML list this process on the node's first GPU."""
    name = f"process.0.{os.getpid()}"
    write(node.directory, {name: 1 << 30})
    try:
        yield
    finally:
        (node.directory / name).unlink()
