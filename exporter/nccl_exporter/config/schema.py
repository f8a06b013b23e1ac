"""The config file's keys, their defaults and the rules between them."""

import os
import socket
from itertools import combinations
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationInfo,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from nccl_exporter.config import units
from nccl_exporter.config.peer_list import PEER_PORT as PEER_PORT
from nccl_exporter.config.peer_list import check_entry, check_peer, check_total, expand_entries
from nccl_exporter.model.hardware import MOST_TIERS, Backend
from nccl_exporter.model.kinds import KINDS
from nccl_exporter.model.sessions import Probe, Scope

LARGEST_SIZE = 64 << 30
DEFAULT_SIZE: dict[Backend, int] = {"nccl": 64 << 20, "gloo": 4 << 20}
DEFAULT_DURATION: dict[Backend, float] = {"nccl": 0.02, "gloo": 0.1}
HOST_PROBE = Probe("host_p2p", "p2p", (1 << 20,), duration=0.02)


def _listen(value: str) -> str:
    units.parse_address(value)
    return value


def _period(seconds: float) -> float:
    if seconds < 0.001:
        shown = units.format_duration(seconds)
        raise ValueError(f"{shown!r} is not allowed; it must be at least 1ms")
    return seconds


def _message(size: int) -> int:
    if size > LARGEST_SIZE:
        shown, most = units.format_size(size), units.format_size(LARGEST_SIZE)
        raise ValueError(f"{shown} is too large; at most {most} is allowed")
    return size


def _variable(name: str) -> str:
    if not name or "=" in name:
        raise ValueError(f"{name!r} is not the name of an environment variable")
    return name


def _printable(value: str) -> str:
    if "\0" in value or any("\ud800" <= character <= "\udfff" for character in value):
        raise ValueError("the text holds a NUL or half of a surrogate pair; remove it")
    return value


Text = Annotated[str, AfterValidator(_printable)]


def _as_list(value: object) -> object:
    return [_printable(value)] * bool(value) if isinstance(value, str) else value


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("names a switch twice; each tier's switch needs a name of its own")
    return names


#: A node's switches, the nearest first. One name alone may stand without a list.
Switches = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=253), AfterValidator(_printable)], ...],
    Field(max_length=MOST_TIERS),
    BeforeValidator(_as_list),
    AfterValidator(_distinct),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}}),
    PlainSerializer(lambda names: list(names) if len(names) > 1 else "".join(names)),
]
Name = Annotated[str, Field(min_length=1, max_length=253), AfterValidator(_printable)]
File = Annotated[
    str, Field(min_length=1), AfterValidator(_printable), AfterValidator(os.path.expanduser)
]
Size = Annotated[
    int,
    BeforeValidator(units.parse_size),
    AfterValidator(_message),
    PlainSerializer(units.format_size, return_type=str),
]
Rate = Annotated[
    float,
    BeforeValidator(units.parse_rate),
    PlainSerializer(units.format_rate, return_type=str),
]
Duration = Annotated[
    float,
    BeforeValidator(units.parse_duration),
    PlainSerializer(units.format_duration, return_type=str),
]
Period = Annotated[Duration, AfterValidator(_period)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_means_default(cls, data: object) -> object:
        """A section whose keys are all commented out is null in YAML."""
        if not isinstance(data, dict):
            return {} if data is None else data
        return {k: v for k, v in data.items() if v is not None or k not in cls.model_fields}


class ScheduleConfig(Section):
    interval: Period = 900
    init_timeout: Period = 120
    timeout: Period = 30
    budget: float = Field(0.02, ge=0, le=1)
    stale_after: Period = 86400
    keep_warm: Duration = 0


class Watch(Section):
    interval: Annotated[Duration, AfterValidator(lambda seconds: seconds and _period(seconds))] = 30
    ports: tuple[Name, ...] = ()


class Floor(Section):
    node: Rate | None = None
    pair: Rate | None = None


class ProbeConfig(Section):
    kind: Literal[*KINDS]  # type: ignore[valid-type]
    sizes: Annotated[tuple[Size, ...], Field(min_length=1, max_length=32)] | None = None
    scopes: Annotated[tuple[Scope, ...], Field(min_length=1)] | None = None
    duration: Period | None = None
    all_pairs: bool = False
    trace: File | None = None
    floor: Floor = Floor()

    @model_validator(mode="after")
    def _keys_fit_kind(self) -> Self:
        kind = KINDS[self.kind]
        for key in ("sizes", "floor", "all_pairs", "trace"):
            if key not in kind.keys and getattr(self, key) != ProbeConfig.model_fields[key].default:
                takers = ", ".join(name for name, other in KINDS.items() if key in other.keys)
                raise ValueError(f"{key} is allowed only with kind {takers}")
        if "trace" in kind.keys and not self.trace:
            raise ValueError(f"kind {kind.name} needs trace")
        if not set(self.scopes or ()) <= set(kind.scopes):
            raise ValueError(f"the only scope allowed with kind {kind.name} is {kind.scopes[0]}")
        if self.sizes and len(set(self.sizes)) < len(self.sizes):
            raise ValueError("sizes holds one size twice; each would yield the same series")
        return self

    def runs_in(self, scope: Scope) -> bool:
        return scope in (self.scopes or KINDS[self.kind].scopes)

    def sizes_on(self, backend: Backend) -> tuple[int, ...]:
        return self.sizes or ((DEFAULT_SIZE[backend],) if "sizes" in KINDS[self.kind].keys else ())


class Peers(Section):
    static: Annotated[
        tuple[Annotated[str, AfterValidator(check_entry)], ...], BeforeValidator(check_total)
    ] = ()
    dns: Annotated[str, AfterValidator(check_peer)] | None = None
    listen_address: Annotated[str, AfterValidator(_listen)] = f":{PEER_PORT}"
    token_file: File | None = None
    max_partners: int = Field(16, ge=1, le=256)

    @property
    def enabled(self) -> bool:
        return bool(self.static or self.dns)

    def entries(self) -> tuple[str, ...]:
        """Returns each static peer as `host` or `host:port`, and then the DNS name."""
        return (*expand_entries(self.static), *filter(None, [self.dns]))

    @model_validator(mode="after")
    def _token_is_set(self) -> Self:
        if self.enabled and self.token_file is None:
            raise ValueError("token_file is required with static or dns; it holds a shared secret")
        return self


class Busy(Section):
    file: File | None = None
    kubelet_socket: File | None = None
    detect: bool = True
    policy: Literal["skip", "host", "probe"] = "skip"
    partial: bool = False
    settle: Duration = 30


class Jobs(Section):
    directory: File = "/run/nccl-exporter/profiles"


class Health(Section):
    min_tolerance: float = Field(0.1, gt=0, lt=0.7)
    sockets_intended: bool = False
    hardware: Text = Field("", max_length=253)
    sysfs: File = "/sys"


class Kubernetes(Section):
    zone_label: Name | None = None
    node_condition: bool = False
    node_label: bool = False
    events: bool = False


class Config(Section):
    node: Name = Field(default_factory=lambda: os.environ.get("NODE_NAME") or socket.gethostname())
    zone: Switches = ()
    backend: Literal["auto", "nccl", "gloo"] = "auto"
    cpu_ranks: int = Field(4, ge=1, le=64)
    ranks_per_gpu: int = Field(1, ge=1, le=16)
    interfaces: tuple[Name, ...] = ()
    env: dict[Annotated[Text, AfterValidator(_variable)], Text] = {}
    state_dir: File = "~/.local/state/nccl-exporter"
    schedule: ScheduleConfig = ScheduleConfig()
    watch: Watch = Watch()
    probes: dict[Name, ProbeConfig] = Field(
        {name: ProbeConfig(kind=name) for name, kind in KINDS.items() if kind.default},
        min_length=1,
        max_length=64,
    )
    peers: Peers = Peers()
    busy: Busy = Busy()
    jobs: Jobs = Jobs()
    health: Health = Health()
    kubernetes: Kubernetes = Kubernetes()

    @field_validator("probes")
    @classmethod
    def _series_are_distinct(
        cls, probes: dict[str, ProbeConfig], info: ValidationInfo
    ) -> dict[str, ProbeConfig]:
        backend = info.data.get("backend", "auto")
        backends = list(DEFAULT_SIZE) if backend == "auto" else [backend]
        for (name, probe), (other_name, other) in combinations(probes.items(), 2):
            together = any(probe.runs_in(s) and other.runs_in(s) for s in ("node", "pair"))
            shared = [set(probe.sizes_on(b)) & set(other.sizes_on(b)) for b in backends]
            if probe.kind == other.kind and together and any(shared):
                size = units.format_size(min(set.union(*shared)))
                raise ValueError(
                    f"probes.{name} and probes.{other_name} both measure {probe.kind} at {size}, "
                    "so they would yield the same series; give them different sizes or scopes"
                )
        return probes

    @property
    def leaf(self) -> str:
        """The nearest switch, which is the value of the label `zone`."""
        return self.zone[0] if self.zone else ""

    def probes_for(self, backend: Backend, scope: Scope) -> tuple[Probe, ...]:
        """Returns the probes that run in a session of this backend and scope."""
        return tuple(
            Probe(
                name,
                probe.kind,
                probe.sizes_on(backend),
                probe.duration or DEFAULT_DURATION[backend],
                probe.all_pairs,
                probe.trace or "",
                default_size=not probe.sizes,
            )
            for name, probe in self.probes.items()
            if probe.runs_in(scope) and (backend == "nccl" or not KINDS[probe.kind].needs_gpu)
        )
