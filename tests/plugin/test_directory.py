"""The daemon's side: any user may have put anything in the directory."""

import fcntl
import os
import secrets
import signal
import socket
from contextlib import ExitStack, chdir, suppress
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nccl_exporter.jobs import directory, file_format
from nccl_exporter.jobs.counters import Communicator, Gpu, Link, Snapshot
from nccl_exporter.jobs.file_format import FILE_BYTES, BadFile, decode
from tests.plugin.caller import gpu_uuid
from tests.plugin.support import CounterFile, encode, seal

LINK = Link(0, 1, 2, 3, 4.5, 5.5, 6.5, 7, 8, 9, 10, 11, 12)
COMMUNICATOR = Communicator(2**64 - 1, 1, 4, 2, gpu_uuid(0), 5, 6.5, True, True, (LINK,))
GPU = Gpu(gpu_uuid(0), 1, 2, 3.5, 4.5, True)
SNAPSHOT = Snapshot("", 9, os.getuid(), 1.5, 2.5, 3.5, "77", "pöd", 4, (GPU,), (COMMUNICATOR,))
RECORDS = (file_format.HEADER, file_format.GPU, file_format.COMMUNICATOR, file_format.LINK)
BODY = encode(SNAPSHOT)[file_format.PREFIX.size :][: sum(record.size for record in RECORDS)]


@pytest.fixture
def good(tmp_path):
    """The snapshot of a live process."""
    with CounterFile(tmp_path) as file:
        file.write(SNAPSHOT)
        yield replace(SNAPSHOT, id=file.id)


def new_name(folder):
    return folder / f"{secrets.token_hex(16)}.counters"


def with_communicator(**changes):
    return encode(replace(SNAPSHOT, communicators=(replace(COMMUNICATOR, **changes),)))


NONSENSE = {
    "empty": b"",
    "cut short": encode(SNAPSHOT)[:200],
    "too long": encode(SNAPSHOT) + b"\0",
    "zeros": bytes(FILE_BYTES),
    "another format": b"ncclexp2" + encode(SNAPSHOT)[8:],
    "half written": encode(SNAPSHOT)[:200].ljust(FILE_BYTES, b"\0"),
    "too many records": seal(b"\xff" * 200),
    "a rank outside its communicator": with_communicator(rank=4),
    "no nodes": with_communicator(nodes=0),
}


@pytest.mark.parametrize("content", NONSENSE.values(), ids=NONSENSE)
def test_nonsense_is_ignored_while_its_writer_lives_and_then_removed(tmp_path, good, content):
    with CounterFile(tmp_path) as file:
        os.write(file.descriptor, content)
        assert directory.read(tmp_path) == directory.Contents((good,), ignored=1)
    assert directory.read(tmp_path) == directory.Contents((good,))
    assert not file.path.exists()


def test_a_huge_file_is_not_read(tmp_path, good):
    with CounterFile(tmp_path) as file:
        file.write(SNAPSHOT)
        os.truncate(file.path, 1 << 40)
        assert directory.read(tmp_path) == directory.Contents((good,), ignored=1)


def test_links_pipes_and_folders_are_not_followed_or_opened(tmp_path, tmp_path_factory, good):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    with CounterFile(elsewhere) as target, socket.socket(socket.AF_UNIX) as listener:
        target.write(SNAPSHOT)
        new_name(tmp_path).symlink_to(target.path)
        new_name(tmp_path).symlink_to("nowhere")
        new_name(tmp_path).hardlink_to(target.path)
        os.mkfifo(new_name(tmp_path))
        (folder := new_name(tmp_path)).mkdir()
        with chdir(tmp_path):
            listener.bind(new_name(tmp_path).name)
        (tmp_path / "notes.txt").write_text("not ours")
        assert directory.read(tmp_path) == directory.Contents((good,), ignored=7)
    assert target.path.read_bytes() == encode(SNAPSHOT)
    assert set(os.listdir(tmp_path)) == {f"{good.id}.counters", folder.name, "notes.txt"}


def test_a_lease_does_not_make_it_wait(tmp_path, good):
    with new_name(tmp_path).open("wb") as file:
        # The lease's holder is told with this signal, which by default does nothing.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        assert directory.read(tmp_path) == directory.Contents((good,), ignored=1)


def test_one_user_has_a_limit_and_dead_files_do_not_count_against_it(tmp_path):
    for _ in range(300):
        new_name(tmp_path).touch()
    with ExitStack() as stack:
        for _ in range(directory.MAX_FILES_OF_USER + 3):
            stack.enter_context(CounterFile(tmp_path)).write(SNAPSHOT)
        first, second = directory.read(tmp_path), directory.read(tmp_path)
    assert (len(first.snapshots), first.ignored) == (directory.MAX_FILES_OF_USER, 3)
    assert second == first


def test_a_flood_of_files_is_removed_a_part_at_a_time(tmp_path):
    for _ in range(directory.MAX_NAMES + 10):
        new_name(tmp_path).touch()
    directory.read(tmp_path)
    assert len(os.listdir(tmp_path)) == 10


def test_text_that_could_steer_a_terminal_and_links_to_no_rank_are_dropped():
    stray = replace(COMMUNICATOR, links=(replace(LINK, peer=4), LINK))
    written = replace(SNAPSHOT, hostname="a\x1b[2J", slurm_job_id="1\n2", communicators=(stray,))
    expected = replace(SNAPSHOT, hostname="", slurm_job_id="")
    assert decode(encode(written), "", os.getuid()) == expected


@given(st.dictionaries(st.integers(0, len(BODY) - 1), st.integers(0, 255), max_size=8))
def test_any_bytes_with_a_right_checksum_decode_or_are_refused(changes):
    body = bytes(changes.get(place, byte) for place, byte in enumerate(BODY))
    with suppress(BadFile):
        snapshot = decode(seal(body), "", 0)
        assert all(
            communicator.rank < communicator.ranks for communicator in snapshot.communicators
        )
