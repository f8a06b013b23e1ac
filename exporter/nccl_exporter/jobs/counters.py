"""What the profiler plugin has counted in one process of a job. It is that job's word.

Every counter starts at 0 and never falls while its process, or its communicator, lives. At a high
rate of steps the plugin times only a part of each second. Bytes, steps and seconds then cover that
part alone, so a share of time is a gain in seconds over the gain in `Snapshot.timed_seconds`.
Counts of launches and of operations are always whole.
"""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Link:
    """What passed between two ranks. Under PXN, `rank` may belong to another process.

    At any moment a link is in one phase or idle: on the wire if any step is, else waiting for the
    receiver if any step has its data, else waiting for the GPU if a send is open.
    """

    rank: int
    peer: int
    sent_bytes: int = 0
    steps: int = 0
    gpu_seconds: float = 0.0
    receiver_seconds: float = 0.0
    wire_seconds: float = 0.0
    #: Point-to-point calls of `rank` with this peer, over any transport. They are counted in the
    #: process of `rank`.
    sends_launched: int = 0
    receives_launched: int = 0
    #: Network operations, each one channel's part of a collective or of a point-to-point call.
    sends_started: int = 0
    sends_finished: int = 0
    receives_started: int = 0
    receives_finished: int = 0


@dataclass(frozen=True, slots=True)
class Communicator:
    """One rank of a communicator, and the links that its GPU's NIC carried."""

    #: The same on all ranks.
    hash: int
    rank: int
    ranks: int
    #: As NCCL counts them. Pods or containers of one node that share no /dev/shm each count as one.
    nodes: int
    #: The `uuid` of one of the snapshot's GPUs.
    gpu: str
    #: Launched by the host, which can be ahead of the GPU.
    collectives: int = 0
    #: Time with a network operation of its own open. Those that it carries for others do not count.
    #: An operation opens at the host's launch, so this includes the GPU's work that is ahead of it.
    busy_seconds: float = 0.0
    #: Whether the network was seen to hold a send until its receiver was ready, which RDMA does and
    #: sockets do not. Without that, `wire_seconds` gives no rate. All ranks use one kind of
    #: network, so what one rank has seen holds for the others.
    wire_trusted: bool = False
    #: Replays of a CUDA graph are counted only on ranks that use the network, so launches can then
    #: differ between sound ranks.
    replays_graphs: bool = False
    links: tuple[Link, ...] = ()

    @property
    def operations_finished(self) -> int:
        return sum(link.sends_finished + link.receives_finished for link in self.links)

    @property
    def operations_open(self) -> int:
        started = sum(link.sends_started + link.receives_started for link in self.links)
        return started - self.operations_finished


@dataclass(frozen=True, slots=True)
class Gpu:
    """All that the process sent through one GPU's NICs, also in communicators that are gone.

    Links that send at once each get a part of the NIC. Here their time on the wire counts once, so
    bytes over seconds is the rate of the NIC itself.
    """

    #: As NVML writes it, or empty if the driver did not say.
    uuid: str
    sent_bytes: int = 0
    steps: int = 0
    wire_seconds: float = 0.0
    #: Time in which any of its communicators was busy.
    busy_seconds: float = 0.0
    #: Whether any of its communicators has had `wire_trusted`.
    wire_trusted: bool = False


@dataclass(frozen=True, slots=True)
class Snapshot:
    """One process's counters, which it writes once a second."""

    #: Random, and the same for the life of the process.
    id: str
    #: In the process's own PID namespace.
    pid: int = 0
    #: The file's owner, which the job cannot choose.
    uid: int = 0
    #: Unix times. `written_at` stands still while the process is stopped.
    started_at: float = 0.0
    written_at: float = 0.0
    timed_seconds: float = 0.0
    slurm_job_id: str = ""
    hostname: str = ""
    #: Events that the plugin had no room for. While this rises, the other counters are incomplete.
    missed_events: int = 0
    gpus: tuple[Gpu, ...] = ()
    communicators: tuple[Communicator, ...] = ()
