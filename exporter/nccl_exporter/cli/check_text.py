"""What `check` prints of a round."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nccl_exporter.config.units import format_size
from nccl_exporter.model.rates import rate_text
from nccl_exporter.model.skips import explain
from nccl_exporter.system.printable import printable

Row = Mapping[str, Any]


def describe(status: Row) -> str:
    skipped = status["skipped"] and f"{status['skipped']} ({explain(status['skipped'])})"
    findings = status["findings"]
    only_old = findings and not any(each["retested"] for each in findings)
    lines = [f"{status['node']} is {status['status']}{', and was not retested' * bool(only_old)}."]
    if status["failed"]:
        lines.append("A probe failed; the exporter's log has the workers' output.")
    elif not status["measured"]:
        cause = status["problem"] or skipped or "no probe fits its devices"
        lines.append(f"Nothing was measured: {cause}.")
    else:
        if skipped and status["unverified"]:
            lines.append(f"Part of the round was skipped: {skipped}.")
        unverified = [] if status["findings"] else status["unverified"]
        lines += [f"Not shown to be healthy: {each}." for each in unverified]
        if status["status"] == "unknown" and len(lines) == 1:
            lines.append(status["why"])
    lines += [f"problem {name}: {detail}" for name, detail in status["problems"].items()]
    for each in findings:
        age = "" if each["retested"] else ", not retested; as last seen"
        lines.append(f"{each['component']} {each['reason']}{age}: {each['evidence']}")
    lines += [f"note: {change}" for change in status["changes"] if findings]
    if status["status"] == "healthy" and not findings:
        lines.append("No findings.")
    for each in status["acceptances"]:
        part = " ".join(filter(None, (each["component"], each["device"], each["peer_node"])))
        lines.append(f"accepted {part}: {each['reason'] or 'no reason was given'}")
    if rows := list(_rows(status["node"], status["readings"])):
        lines += ["", f"Measured on {status['backend']}:", *_aligned(rows)]
    return "\n".join(map(printable, lines))


def _rows(node: str, readings: Sequence[Row]) -> Iterator[tuple[str, ...]]:
    """Yields a row for each rail, peer and direction, and the worst reading of each other kind."""
    groups: dict[tuple[bool, str, str, int], list[Row]] = {}
    for each in readings:
        src, dst, kind = each["src_node"], each["dst_node"], each["op"] or "p2p"
        if each["quantity"] == "latency":
            continue
        over = " over NVLink" * (each["via"] == "nvlink")
        if each["via"] == "nic":
            key = (True, "from rail to rail", f"{each['src_device']} to {each['dst_device']}")
        elif src == dst:
            key = (False, "within the node", kind)
        elif not each["src_device"]:
            key = (True, f"with {src}", kind)
        elif dst == node:
            key = (True, f"with {src}{over}", f"{each['dst_device']} receives")
        else:
            key = (True, f"with {dst}{over}", f"{each['src_device']} sends")
        groups.setdefault((*key, each["size"]), []).append(each)
    for (_, where, what, size), group in sorted(groups.items()):
        worst = min(group, key=lambda r: (r["passed"], r["measured"] / (r["expected"] or 1)))
        ends = " to ".join(filter(None, (worst["src_device"], worst["dst_device"])))
        which = f", worst of {len(group)}{ends and f': {ends}'}" if len(group) > 1 else ""
        expected = worst["expected"]
        usual = f"expected {rate_text(expected)}" if expected else "nothing to compare with yet"
        verdict = "" if worst["passed"] else "SLOW"
        yield where, what + which, format_size(size), rate_text(worst["measured"]), usual, verdict


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
