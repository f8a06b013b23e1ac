"""Remembers the peers' bad links, so that they do not vanish with the exporter that told them."""

import time
from collections.abc import Mapping
from typing import Any

from nccl_exporter.fleet.asker import Answer
from nccl_exporter.model.rates import LOW
from nccl_exporter.peers.questions import Rows

Row = dict[str, Any]


class LastLinks:
    def __init__(self) -> None:
        #: By address: when it last answered, and with which bad links.
        self._heard: dict[str, tuple[float, list[Row]]] = {}

    def of_silent(self, answers: Mapping[str, Answer]) -> list[Row]:
        """Takes a survey, and returns the links of those who did not answer, with today's ages."""
        now, heard = time.monotonic(), self._heard
        answered = {a: rows for a, rows in answers.items() if isinstance(rows, Rows)}
        silent = {a: heard[a] for a in answers if a in heard and a not in answered}
        fresh = {a: (now, list(filter(_is_bad, rows.links))) for a, rows in answered.items()}
        self._heard, names = silent | fresh, {rows.node for rows in answered.values()}
        return [
            {**row, "age_seconds": round((row.get("age_seconds") or 0) + now - then, 1)}
            for then, rows in silent.values()
            for row in rows
            if row.get("dst_node") not in names
        ]


def _is_bad(row: Row) -> bool:
    rates = (row.get(f"{kind}bandwidth_bytes_per_second") for kind in ("", "expected_"))
    measured, expected = (rate if isinstance(rate, float) else 0.0 for rate in rates)
    return row.get("up") is False or 0 < measured < LOW * expected
