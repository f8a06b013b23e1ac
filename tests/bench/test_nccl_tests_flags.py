"""The flags that users of nccl-tests type mean what they mean there."""

import pytest

from nccl_exporter.bench import api, nccl_tests
from nccl_exporter.cli.main import main

K, M, G = 1 << 10, 1 << 20, 1 << 30


@pytest.fixture
def asked(monkeypatch):
    """Returns the benchmark and the launch that a command line would run."""
    calls = []
    monkeypatch.setattr(api, "run", lambda *arguments: calls.append(arguments[:2]))

    def parse(line):
        assert main(["bench", *line.split()]) == 0
        return calls.pop()

    return parse


@pytest.mark.parametrize(
    ("flags", "sizes"),
    [
        ("-b 8 -e 128M -f 2", [8 << power for power in range(25)]),
        ("-b 1k -e 100K -f 8", [K, 8 * K, 64 * K]),
        ("-b1G -e1g", [G]),
        ("-b 8 -e 3M", [8, M + 8, 2 * M + 8]),
        ("-b 1M -e 3M -f 1", [M, 2 * M, 3 * M]),
        ("-b 1K -e 2K -i 512", [K, K + 512, 2 * K]),
        ("-b 8M -f 2", [8 * M, 16 * M, 32 * M]),
        ("-e 64M -f 2", [32 * M, 64 * M]),
        ("--minbytes=8MB --maxbytes 16MiB --stepfactor 2", [8 * M, 16 * M]),
        ("--size 1K..5K -f 4", [K, 4 * K, 5 * K]),
    ],
)
def test_sweeps(asked, flags, sizes):
    assert asked(f"all_reduce {flags}")[0].sizes(0) == sizes


@pytest.mark.parametrize(("text", "size"), [("0.1M", 104857), ("1e6", 10**6), (" 2 G", 2 * G)])
def test_a_size_may_be_any_number(text, size):
    assert nccl_tests.parse_size(text) == size


@pytest.mark.parametrize("text", ["", "0", "-8", "8T", "1,024", "nan", "8MM", "9" * 5000])
def test_what_is_no_size(text):
    with pytest.raises(ValueError, match="is not a size"):
        nccl_tests.parse_size(text)


def test_the_other_flags(asked):
    benchmark, launch = asked("broadcast -g 8 -n 100 -w 5 -d half -r 3 -c 1 -t 1 -o sum")
    assert benchmark == api.Benchmark(
        "broadcast", dtype="float16", warmup=5, iterations=100, root=3
    )
    assert launch == api.Launch(ngpus=8)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-b 1G", "-b 1GiB is above -e 32MiB"),
        ("-b 8 -e 1G -i 8", "more than 32768 sizes"),
        ("-b 8 -f 0", "-f must be"),
        ("-b 8 --size 1M", "not both"),
        ("-g 2 --nproc 2", "not both"),
    ],
)
def test_flags_that_make_no_sense(flags, message, capsys):
    assert main(["bench", "all-reduce", *flags.split()]) == 2
    assert message in capsys.readouterr().err
