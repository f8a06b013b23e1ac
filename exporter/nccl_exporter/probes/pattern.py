"""Data that differs by session and by rank, and whose sum over the ranks is exact."""

import functools
import hashlib
from collections.abc import Iterator

import numpy as np
import torch

from nccl_exporter.probes.rank import Rank

#: A prime, so that data shifted by any power of two no longer matches.
_PERIOD = 4099
#: Bounds the scratch memory of a comparison on a GPU to 4 MiB.
_ROWS = 1024


def _largest_exact(dtype: torch.dtype) -> int:
    if dtype.is_floating_point:
        return min(round(2 / torch.finfo(dtype).eps), 1 << 30)
    return min(torch.iinfo(dtype).max, 1 << 30)


def _values(seed: str, source: int, largest: int, summands: int) -> np.ndarray:
    noise = np.frombuffer(hashlib.shake_128(f"{seed}/{source}".encode()).digest(4 * _PERIOD), "<u4")
    if summands <= largest:
        return 1 + noise.astype(np.int64) % (largest // summands)
    # More ranks than the type can count: each element hears from only some of them.
    return np.where((np.arange(_PERIOD) + source) % -(-summands // largest), 0, 1)


@functools.lru_cache(maxsize=256)
def sent_by(rank: Rank, source: int, dtype: torch.dtype, summed: bool = False) -> torch.Tensor:
    """Returns one period of what `source` sends. It is never all zeros, so a loss shows."""
    values = _values(rank.seed, source, _largest_exact(dtype), rank.size if summed else 1)
    return torch.from_numpy(values).to(dtype).to(rank.device)


@functools.lru_cache(maxsize=8)
def total(rank: Rank, dtype: torch.dtype) -> torch.Tensor:
    """Returns one period of the sum of what all ranks send."""
    values = sum(_values(rank.seed, r, _largest_exact(dtype), rank.size) for r in rank.everyone)
    return torch.from_numpy(values).to(dtype).to(rank.device)


def _pieces(
    buffer: torch.Tensor, period: torch.Tensor, offset: int
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    period = period.to(buffer.device)
    if shift := offset % _PERIOD:
        period = torch.cat([period[shift:], period[:shift]])
    rows, rest = divmod(len(buffer), _PERIOD)
    for piece in buffer[: rows * _PERIOD].view(rows, _PERIOD).split(_ROWS):  # type: ignore[no-untyped-call]
        yield piece, period.expand_as(piece)
    yield buffer[rows * _PERIOD :], period[:rest]


def fill(buffer: torch.Tensor, period: torch.Tensor) -> None:
    for piece, expected in _pieces(buffer, period, 0):
        piece.copy_(expected)


def matches(buffer: torch.Tensor, period: torch.Tensor, offset: int = 0) -> bool:
    """Whether `buffer` holds the pattern, from its element `offset` on."""
    if buffer.is_cpu and buffer.dtype != torch.bfloat16:
        # numpy compares many times faster than torch does on one thread.
        return all(np.array_equal(a.numpy(), b.numpy()) for a, b in _pieces(buffer, period, offset))
    return all(torch.equal(a, b) for a, b in _pieces(buffer, period, offset))
