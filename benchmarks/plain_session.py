"""A plain torch script on two ranks, with none of the exporter's code: the baseline of others.

As a program it is one rank, and prints the bytes a second of what it has timed, as JSON.
"""

import json
import os
import subprocess
import sys
import tempfile
import time

WARMUP, ITERATIONS = 5, 20


def run(backend, size, uuids=(), wait_for_each=False):
    """Runs both ranks, and returns their rates by name. `uuids` are one or two GPUs."""
    env = {**os.environ, "OMP_NUM_THREADS": "1", f"{backend.upper()}_SOCKET_IFNAME": "lo"}
    env["CUDA_VISIBLE_DEVICES"] = ",".join(uuids)
    ranks = []
    with tempfile.TemporaryDirectory() as directory:
        for rank in (0, 1):
            if len(uuids) == 1:
                # NCCL refuses two ranks on one GPU unless it takes them for separate hosts.
                env |= {"NCCL_HOSTID": f"r{rank}", "NCCL_IB_DISABLE": "1", "NCCL_MNNVL_ENABLE": "0"}
            words = json.dumps([rank, backend, size, f"{directory}/store", wait_for_each])
            argv = [sys.executable, "-m", "benchmarks.plain_session", words]
            ranks.append(subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, text=True))
        printed = [rank.communicate()[0] for rank in ranks]
    if any(rank.returncode for rank in ranks):
        sys.exit("The plain torch script failed.")
    # NCCL prints to stdout too.
    lines = [line for text in printed for line in text.splitlines() if line.startswith('{"')]
    return {name: rate for line in lines for name, rate in json.loads(line).items()}


def one_rank(rank, backend, size, store, wait_for_each):
    import torch
    import torch.distributed as dist

    on_gpu = backend == "nccl"
    if on_gpu:
        torch.cuda.set_device(rank % torch.cuda.device_count())
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=2)
    buffer = torch.zeros(size // 4, device="cuda" if on_gpu else "cpu")

    def rate(operation, *args, **options):
        for count in (WARMUP, ITERATIONS):
            began = time.perf_counter()
            for _ in range(count):
                operation(*args, **options)
                if wait_for_each:
                    wait()
            wait()
        return size * ITERATIONS / (time.perf_counter() - began)

    rates = {}
    for src in (0, 1):
        if rank == src:
            rate(dist.send, buffer, 1 - rank)
        else:
            rates[f"send {src} to {rank}"] = rate(dist.recv, buffer, src)
    rates["all-reduce"] = rate(dist.all_reduce, buffer)
    if on_gpu and rank == 0:
        host = torch.zeros(size // 4, pin_memory=True)
        rates["host to GPU"] = rate(buffer.copy_, host, non_blocking=True)
        rates["GPU to host"] = rate(host.copy_, buffer, non_blocking=True)
    print(json.dumps(rates), flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    one_rank(*json.loads(sys.argv[1]))
