"""What can keep an exporter from measuring truly. None of it is evidence against hardware."""

#: The values of the `problem` label, each with what it means.
PROBLEMS = {
    "no_interface": "NCCL or gloo finds no usable network interface",
    "no_rdma": "NCCL uses TCP sockets, since the exporter cannot use the node's RDMA ports",
    "unknown_port": "watch.ports names a port that the node does not have",
    "busy_source": "the exporter cannot tell whether a job has the GPUs, so it probes none",
    "shared_memory": "/dev/shm is too small, or something removes NCCL's files from it",
    "memory_lock": "NCCL may not lock the memory that RDMA needs",
    "out_of_memory": "a worker ran out of GPU memory, host memory or open files",
    "fabric_manager": "CUDA error 802: the fabric manager is stopped or not ready",
    "imex": "NCCL cannot use IMEX, which NVLink between nodes needs",
    "workers_fail": "torch cannot be loaded, or cannot use this node's devices",
    "sessions_fail": "sessions fail, and no session with the same set-up has worked",
    "settings_differ": "a peer's release, backend, library version, probes or NCCL settings differ",
}
