"""A toy probe kind: a sum that ends on rank 0."""

import torch.distributed as dist

from nccl_exporter.probes import pattern
from nccl_exporter.probes.collectives import Collective


class Reduce(Collective):
    in_parts = False
    summed = True

    def launch(self):
        return dist.reduce(self.whole, 0, async_op=True)

    def intact(self):
        total = pattern.total(self.rank, self.dtype)
        return self.rank.index != 0 or pattern.matches(self.whole, total)
