"""A config together with all that it refers to, read and checked in one go."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, replace
from typing import Any

import yaml

from nccl_exporter.config.load import load_config
from nccl_exporter.config.schema import Config
from nccl_exporter.config.token import read_tokens
from nccl_exporter.config.trace import summarize
from nccl_exporter.model.hardware import Inventory
from nccl_exporter.model.sessions import Digests
from nccl_exporter.sessions.environment import shared_settings

_HIDDEN = "<hidden>"
_NETWORK_VARIABLES = ("NCCL_", "GLOO_", "FI_", "UCX_")
_PLAIN_VARIABLES = (*_NETWORK_VARIABLES, "TORCH_", "CUDA_", "LD_")
_SECRET_WORDS = ("TOKEN", "SECRET", "PASS", "KEY", "AUTH", "CRED")


@dataclass(frozen=True, slots=True)
class Settings:
    config: Config
    #: Those that are accepted. There are two while the token is being changed.
    tokens: tuple[bytes, ...] = field(repr=False)
    #: A digest of each trace's steps, by its path.
    traces: dict[str, str]
    #: The file's own `zone`, which `config` no longer shows once another was found.
    given_zone: tuple[str, ...] = ()

    @property
    def token(self) -> bytes | None:
        """The one that this node calls with."""
        return self.tokens[0] if self.tokens else None

    def digests(self, inventory: Inventory) -> Digests:
        """Equal traces may lie at different paths, so it is their steps that count."""
        backend = inventory.backend
        probes = [
            astuple(replace(probe, trace=self.traces.get(probe.trace, "")))
            for probe in self.config.probes_for(backend, "pair")
        ]
        env = {**inventory.nccl_env, **os.environ, **self.config.env}
        tuning = [each for each in env.items() if each[0].startswith(_NETWORK_VARIABLES)]
        return Digests(
            _digest(probes),
            _digest(shared_settings(env).items() if backend == "nccl" else ()),
            _digest([*tuning, ("", backend, *self.config.interfaces)]),
        )

    def in_zone(self, zone: tuple[str, ...]) -> "Settings":
        return replace(self, config=self.config.model_copy(update={"zone": zone}))

    def text(self) -> str:
        """YAML. Only the values of the libraries' own tuning variables are shown."""
        shown = self.config.model_dump(mode="json")
        for name in shown["env"]:
            if not name.startswith(_PLAIN_VARIABLES) or any(w in name for w in _SECRET_WORDS):
                shown["env"][name] = _HIDDEN
        return yaml.safe_dump(shown, sort_keys=False, allow_unicode=True)


def _digest(items: Iterable[tuple[Any, ...]]) -> str:
    return hashlib.sha256(repr(sorted(items)).encode()).hexdigest()[:32]


def load_settings(path: str | None) -> Settings:
    """Raises UsageError."""
    config = load_config(path)
    tokens = read_tokens(config.peers.token_file) if config.peers.token_file else ()
    traces = {p.trace: summarize(p.trace).digest for p in config.probes.values() if p.trace}
    return Settings(config, tokens, traces, config.zone)
