"""The table of checks. A new check is one module here and one row."""

from collections.abc import Callable, Iterable

from nccl_exporter.checks import port_state
from nccl_exporter.model.checks import CheckResult

#: Takes the root of sysfs, and leaves out what it cannot read. It runs in a thread, and may block.
Check = Callable[[str], Iterable[CheckResult]]

CHECKS: list[Check] = [port_state.check]


def run_checks(sysfs: str) -> tuple[CheckResult, ...]:
    return tuple(result for check in CHECKS for result in check(sysfs))
