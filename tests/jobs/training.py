"""A torch job under srun that knows nothing of the exporter.

The JSON file that it is given says what its next step is like. See `training_lab.Training.set`.
"""

import itertools
import json
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist


def main(settings_file, master, port):
    rank, ranks = int(os.environ["SLURM_PROCID"]), int(os.environ["SLURM_NTASKS"])
    per_node = ranks // int(os.environ["SLURM_NNODES"])
    device = torch.device("cuda", int(os.environ["SLURM_LOCALID"]))
    torch.cuda.set_device(device)
    settings_file.with_suffix(f".{rank}.pid").write_text(str(os.getpid()))
    store = dist.TCPStore(master, int(port), ranks, rank == 0)
    dist.init_process_group("nccl", store=store, rank=rank, world_size=ranks, device_id=device)
    gradients, groups = torch.zeros(2**20, device=device), []
    for step in itertools.count():
        # The first rank to get here settles it for all, and waits for nobody.
        settings = json.loads(store.compare_set(f"step {step}", "", settings_file.read_text()))
        time.sleep(settings["compute"])
        if rank == settings["late_rank"] or (settings["late_in_turn"] and rank == step % ranks):
            time.sleep(settings["lateness"])
        if settings["pipeline"]:
            groups = groups or stages_and_rails(ranks, per_node)
            pipeline_step(gradients[: 2**18], *groups, rank, ranks, per_node)
        dist.all_reduce(gradients[: settings["bytes"] // 4])
        torch.cuda.synchronize()
        if rank == 0:
            with settings_file.with_suffix(".steps").open("a") as log:
                print(time.time(), file=log)


def stages_and_rails(ranks, per_node):
    stages = [list(range(first, first + per_node)) for first in range(0, ranks, per_node)]
    rails = [list(range(gpu, ranks, per_node)) for gpu in range(per_node)]
    return [dist.new_subgroups_by_enumeration(each)[0] for each in (stages, rails)]


def pipeline_step(activations, stage, rail, rank, ranks, per_node):
    """Each node is a stage, and passes its result to the next."""
    if rank >= per_node:
        dist.recv(activations, rank - per_node, rail)
    dist.all_reduce(activations, group=stage)
    torch.cuda.synchronize()
    time.sleep(0.2)
    if rank + per_node < ranks:
        dist.send(activations, rank + per_node, rail)


if __name__ == "__main__":
    main(Path(sys.argv[1]), *sys.argv[2:])
