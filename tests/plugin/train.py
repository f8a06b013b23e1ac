"""train.py NODE NODES GPUS: one node's ranks of a torch job that knows nothing of the plugin.

For each line "ACTION BYTES TIMES" of its input, it prints how many seconds each time took.
"""

import multiprocessing
import sys
import time

import torch
import torch.distributed as dist

NODE, NODES, GPUS = map(int, sys.argv[1:])
forking = multiprocessing.get_context("fork")
all_done = forking.Barrier(GPUS)


def all_reduce(sent, received):
    dist.all_reduce(received.copy_(sent))


def all_to_all(sent, received):
    dist.all_to_all_single(received, sent)


def fork(*_):
    """As a data loader does."""
    child = forking.Process()
    child.start()
    child.join()
    assert child.exitcode == 0


def run_rank(gpu, lines):
    """Yields each line's seconds."""
    device = torch.device("cuda", gpu)
    torch.cuda.set_device(device)
    dist.init_process_group(
        "nccl", device_id=device, rank=NODE * GPUS + gpu, world_size=NODES * GPUS
    )
    for action, size, times in map(str.split, lines):
        sent, received = (torch.ones(int(size) // 4).to(device) for _ in range(2))
        start = time.perf_counter()
        for _ in range(int(times)):
            globals()[action](sent, received)
            torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        assert received.cpu().eq(NODES * GPUS if action == "all_reduce" else 1).all()
        all_done.wait()
        yield seconds / int(times)
    dist.destroy_process_group()


def follow(gpu, queue):
    list(run_rank(gpu, iter(queue.get, "")))


def shared_input(queues):
    while True:
        line = sys.stdin.readline()
        for queue in queues:
            queue.put(line)
        if not line:
            return
        yield line


def main():
    queues = {gpu: forking.SimpleQueue() for gpu in range(1, GPUS)}
    others = [forking.Process(target=follow, args=each) for each in queues.items()]
    for process in others:
        process.start()
    for seconds in run_rank(0, shared_input(queues.values())):
        print(seconds, flush=True)
    for process in others:
        process.join()
        assert process.exitcode == 0


if __name__ == "__main__":
    main()
