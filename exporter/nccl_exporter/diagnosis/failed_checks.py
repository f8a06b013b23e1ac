"""The checks that are failing, each with the part that a probe would name."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from nccl_exporter.diagnosis.retest import Purpose, RetestRequest
from nccl_exporter.model.checks import CheckReport, CheckResult, GpuInfo, Nic
from nccl_exporter.model.findings import REASONS
from nccl_exporter.model.sessions import Probe, Scope, SessionScope


@dataclass(frozen=True, slots=True)
class FailedCheck:
    """A bad `CheckResult`, with what is needed to publish it while the check cannot be read."""

    reason: str
    part: str
    name: str
    cause: str
    saw: str = field(compare=False)
    #: The devices that use the part. The first one labels its finding.
    devices: tuple[str, ...] = field(compare=False)
    #: What a technician finds the part by.
    identity: str = field(compare=False)
    #: The NVLink domain, if it fails all over that.
    domain: str = field(default="", compare=False)

    @property
    def scopes(self) -> tuple[Scope, ...]:
        """The sessions whose traffic goes through the fault."""
        return ("pair",) if self.part == "port" else REASONS[self.reason].scopes

    def may_stand(self, result: CheckResult) -> bool:
        """Whether `result` says that this check, which was bad, cannot be read just now."""
        return result[:5] == (self.reason, self.part, self.name, "unknown", self.cause)


def identity(part: Nic | GpuInfo) -> str:
    """Returns a NIC's PCI address and GUID or MAC, or a GPU's PCI address, UUID and serial."""
    if isinstance(part, Nic):
        return ", ".join(filter(None, (part.pci_address, part.address)))
    serial = part.serial and f"serial {part.serial}"
    return ", ".join(filter(None, (part.pci_address, part.uuid, serial)))


def _users(nic: Nic, users: Mapping[str, Sequence[str]]) -> list[str]:
    """The devices of a port's rail or, where the PCIe tree does not tell, those seen to use it."""
    # A plugin may name a NIC without its port.
    return list(nic.gpus or users.get(nic.name) or users.get(nic.name.partition(":")[0], ()))


def lacking_a_port(report: CheckReport, users: Mapping[str, Sequence[str]]) -> set[str]:
    """The devices with a port that is down, turned off or still starting, which NCCL goes round."""
    inactive = {r.name for r in report.results if r.reason == "port_down" and r.verdict != "good"}
    return {device for nic in report.nics if nic.name in inactive for device in _users(nic, users)}


def _describe(
    result: CheckResult,
    report: CheckReport,
    devices: Sequence[str],
    users: Mapping[str, Sequence[str]],
) -> FailedCheck:
    parts: tuple[Nic | GpuInfo, ...] = (*report.nics, *report.gpus)
    part = next((each for each in parts if each.name == result.name), None)
    using = []
    if result.part == "port":
        using = _users(part if isinstance(part, Nic) else Nic(result.name), users)
    elif result.part == "gpu":
        # A link between PCIe switches is named once, and slows every GPU below it.
        low = {link for link in (part.uplinks if part else ()) if link.trained_low}
        below = (gpu.name for gpu in report.gpus if low.intersection(gpu.uplinks))
        for gpu in dict.fromkeys([result.name, *(below if "pcie" in result.cause else ())]):
            using += [device for device in devices if device.partition(".")[0] == gpu] or [gpu]
    found_by = identity(part) if part else ""
    return FailedCheck(*result[:3], result.cause, result.saw, tuple(using), found_by)


@dataclass(slots=True)
class FailedChecks:
    standing: list[FailedCheck] = field(default_factory=list)
    #: The checks that failed or cleared since their part was last probed, the oldest first.
    _unprobed: dict[tuple[FailedCheck, Scope], None] = field(default_factory=dict)

    def update(
        self,
        report: CheckReport,
        devices: Sequence[str],
        users: Mapping[str, Sequence[str]],
    ) -> None:
        """`users` has the devices that were seen to use each NIC."""
        if not report.ran:
            return
        before = self.standing
        failing = [
            _describe(result, report, devices, users)
            for result in report.results
            if result.verdict == "bad"
        ]
        unread = [
            check
            for check in before
            if check not in failing and any(map(check.may_stand, report.results))
        ]
        # The oldest comes first, so that a later check does not rename its finding.
        self.standing = sorted(failing + unread, key=lambda check: [*before, check].index(check))
        for check in set(before) ^ set(self.standing):
            self._unprobed |= {(check, scope): None for scope in check.scopes}

    def note_session(self, scope: SessionScope, devices: Collection[str]) -> None:
        """Takes a session that has run, whatever its result."""
        self._unprobed = {
            (check, wanted): None
            for check, wanted in self._unprobed
            if wanted != scope or not set(check.devices[:1]) <= set(devices)
        }

    def retests(
        self, probes: Mapping[Scope, Sequence[Probe]], usable: set[str], peers: tuple[str, ...]
    ) -> Iterator[RetestRequest]:
        """Asks for one session through each part whose check has failed or cleared."""
        for check, scope in self._unprobed:
            names = frozenset(probe.name for probe in probes[scope])
            partners = peers if scope == "pair" else ()
            devices = frozenset(check.devices[:1])
            if names and devices <= usable and (partners or scope == "node"):
                yield RetestRequest(Purpose.SETTLE, partners, devices, names)
