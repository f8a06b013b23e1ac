"""Decodes a counter file. plugin/format.h has the layout."""

import struct
import zlib
from collections.abc import Iterator
from itertools import islice
from typing import Any
from uuid import UUID

from nccl_exporter.jobs.counters import Communicator, Gpu, Link, Snapshot

MAGIC = b"ncclexp1"
FILE_BYTES = 128 * 1024
MAX_GPUS, MAX_COMMUNICATORS, MAX_LINKS = 16, 128, 1024
WIRE_TRUSTED, REPLAYS_GRAPHS = 1, 2
PREFIX = struct.Struct("<8sI")
HEADER = struct.Struct("<4I4x4Q32s72s")
GPU = struct.Struct("<16s5Q")
COMMUNICATOR = struct.Struct("<Q6I2Q")
LINK = struct.Struct("<2I11Q")
SECOND = 1e9


class BadFile(ValueError):
    """The bytes are not a whole snapshot."""


def decode(data: bytes, process_id: str, uid: int) -> Snapshot:
    if len(data) != FILE_BYTES:
        raise BadFile("it has the wrong size")
    magic, checksum = PREFIX.unpack_from(data)
    if magic != MAGIC:
        raise BadFile("it is not in this release's format")
    (pid, gpu_count, communicator_count, link_count, started, written, timed, missed, job, host) = (
        HEADER.unpack_from(data, PREFIX.size)
    )
    if gpu_count > MAX_GPUS or communicator_count > MAX_COMMUNICATORS or link_count > MAX_LINKS:
        raise BadFile("it has too many records")
    gpus_at = PREFIX.size + HEADER.size
    communicators_at = gpus_at + gpu_count * GPU.size
    links_at = communicators_at + communicator_count * COMMUNICATOR.size
    end = links_at + link_count * LINK.size
    if zlib.adler32(data[PREFIX.size : end]) != checksum:
        raise BadFile("its checksum is wrong")
    gpus = tuple(map(_gpu, GPU.iter_unpack(data[gpus_at:communicators_at])))
    links = map(_link, LINK.iter_unpack(data[links_at:end]))
    records = COMMUNICATOR.iter_unpack(data[communicators_at:links_at])
    return Snapshot(
        id=process_id,
        pid=pid,
        uid=uid,
        started_at=started / SECOND,
        written_at=written / SECOND,
        timed_seconds=timed / SECOND,
        slurm_job_id=_text(job),
        hostname=_text(host),
        missed_events=missed,
        gpus=gpus,
        communicators=tuple(_communicator(record, gpus, links) for record in records),
    )


def _text(field: bytes) -> str:
    text = field.partition(b"\0")[0].decode(errors="replace")
    return text if text.isprintable() else ""


def _gpu(record: tuple[Any, ...]) -> Gpu:
    uuid, flags, sent_bytes, steps, wire, busy = record
    name = f"GPU-{UUID(bytes=uuid)}" if any(uuid) else ""
    return Gpu(name, sent_bytes, steps, wire / SECOND, busy / SECOND, bool(flags & WIRE_TRUSTED))


def _link(record: tuple[Any, ...]) -> Link:
    rank, peer, sent_bytes, steps, gpu, receiver, wire, *counts = record
    seconds = (gpu / SECOND, receiver / SECOND, wire / SECOND)
    return Link(rank, peer, sent_bytes, steps, *seconds, *counts)


def _communicator(
    record: tuple[Any, ...], gpus: tuple[Gpu, ...], all_links: Iterator[Link]
) -> Communicator:
    hash_, gpu, rank, ranks, nodes, link_count, flags, collectives, busy = record
    links = tuple(islice(all_links, link_count))
    if gpu >= len(gpus) or len(links) != link_count or rank >= ranks or not 0 < nodes <= ranks:
        raise BadFile("a communicator contradicts itself")
    return Communicator(
        hash=hash_,
        rank=rank,
        ranks=ranks,
        nodes=nodes,
        gpu=gpus[gpu].uuid,
        collectives=collectives,
        busy_seconds=busy / SECOND,
        wire_trusted=bool(flags & WIRE_TRUSTED),
        replays_graphs=bool(flags & REPLAYS_GRAPHS),
        links=tuple(link for link in links if link.rank < ranks and link.peer < ranks),
    )
