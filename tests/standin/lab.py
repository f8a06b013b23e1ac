"""The lab's daemons on stand-in nodes, measuring through real NCCL.

with StandinLab(tmp_path, nodes=3, shape="shared_switch", start=False) as lab:
    lab.hardware["node-2"].set_port(1, up=False)
    lab.start_all()
"""

from tests.standin.node import Node
from tests.support.lab import Lab, merge

#: Rates in bytes a second, so low that the CPU keeps up with them.
RATES = {"nic_rate": 4e6, "rate": 40e6, "pcie": 40e6}
DEFAULTS = {
    "backend": "nccl",
    "interfaces": [],
    "schedule": {"init_timeout": "120s"},
}


class StandinLab(Lab):
    """`hardware` maps each name to its `Node`. `racks` has each node's, if NVLink joins some.

    Other options are those of `Lab`.

    NCCL's bootstrap and its sockets use the lab's network, so `shape`, `cut` and the like apply to
    those. RDMA goes from process to process, at the `rates` that every node starts with.
    """

    def __init__(
        self,
        tmp_path,
        nodes=3,
        shape="nvswitch",
        gpus=2,
        rates=RATES,
        config=None,
        racks=(),
        **options,
    ):
        super().__init__(tmp_path, nodes, gpus, config=merge(DEFAULTS, config or {}), **options)
        self.rates = rates
        self.hardware = {
            name: Node(self.directory, name, shape, gpus, rack=rack)
            for name, rack in zip(self.names, racks or [0] * nodes, strict=True)
        }
        self._reset_hardware()

    def prefix(self, node):
        return (*super().prefix(node), *self.hardware[node].prefix)

    def heal(self):
        """Also undoes every fault of the hardware, and restores its rates."""
        super().heal()
        self._reset_hardware()

    def _reset_hardware(self):
        for node in self.hardware.values():
            node.heal(self.rates)
