"""Gives a node stand-in GPUs, and says what its NVIDIA runtime adds to a container."""

import importlib.util
import json
from pathlib import Path

from tests.standin import node as standin
from tests.standin.fleet import FEW_CHANNELS
from tests.support.tools import missing

GPUS = 2
#: Bytes a second within a node, so low that the CPU keeps up with them.
RATES = {"rate": 16e6, "pcie": 400e6, "latency": 0.005}


class Gpus:
    """The pods get no RDMA device, as with the chart's defaults, so NCCL uses TCP between nodes."""

    def __init__(self, directory, node, python):
        self.hardware = standin.Node(directory, node.name, "no_rdma", GPUS)
        self.hardware.heal(RATES)
        words = [word for word in self.hardware.prefix if word.startswith("STANDIN_")]
        env = dict(word.split("=", 1) for word in words)
        self.uuids = [
            f"GPU-5a5a5a{gpu:02x}-0000-4000-8000-{int(env['STANDIN_NODE']):012x}"
            for gpu in range(GPUS)
        ]
        env |= {
            **FEW_CHANNELS,
            "STANDIN_DIR": "/run/gpus",
            "LD_LIBRARY_PATH": "/run/driver",
            "LD_PRELOAD": "/run/driver/libyield.so",
            "PYTHONPATH": "/run/gpus/cuda",
        }
        packages = Path(importlib.util.find_spec("torch").origin).parents[1]
        if packages.parent.name != python:
            missing(f".venv-nccl needs the Python of the image, {python}")
        # The image is the CPU variant, since the other is 5 GB more. This hides its torch.
        (cuda := self.hardware.directory / "cuda").mkdir()
        for package in (*packages.glob("torch*"), packages / "nvidia"):
            (cuda / package.name).symlink_to(f"/run/packages/{package.name}")
        node.mounts |= {
            self.hardware.directory: "/run/node/gpus",
            standin.libraries(): "/run/node/driver",
            packages: "/run/node/packages",
        }
        mounts = [
            _bind("/run/node/gpus", "/run/gpus", "rw"),
            _bind("/run/node/driver", "/run/driver"),
            _bind("/run/node/gpus/sys", "/sys"),
            {"type": "sysfs", "source": "sysfs", "destination": "/sys/real", "options": ["ro"]},
            _bind("/run/node/packages", "/run/packages"),
        ]
        # The pod's network interfaces are real.
        (self.hardware.sysfs / "real").mkdir()
        (self.hardware.sysfs / "class/net").symlink_to("../real/class/net")
        driver = {"env": [f"{name}={value}" for name, value in env.items()], "mounts": mounts}
        (node.disk / "etc/driver.json").write_text(json.dumps(driver))


def _bind(source, target, mode="ro"):
    return {"source": source, "destination": target, "options": ["bind", mode]}
