"""A config together with all that it refers to, read and checked in one go."""

import hashlib
from dataclasses import dataclass, field, replace

import yaml

from nccl_exporter.config.load import load_config
from nccl_exporter.config.schema import Config
from nccl_exporter.config.token import read_token
from nccl_exporter.config.trace import check_trace
from nccl_exporter.model.hardware import Backend

_HIDDEN = "<hidden>"
_PLAIN_VARIABLES = ("NCCL_", "GLOO_", "TORCH_", "CUDA_", "FI_", "UCX_", "LD_")
_SECRET_WORDS = ("TOKEN", "SECRET", "PASS", "KEY", "AUTH", "CRED")


@dataclass(frozen=True, slots=True)
class Settings:
    config: Config
    token: bytes | None = field(repr=False)
    #: A digest of each trace's steps, by its path.
    traces: dict[str, str]

    def probes_digest(self, backend: Backend) -> str:
        """A digest of the pair probes. Equal traces may lie at different paths."""
        probes = sorted(
            (p.name, p.kind, p.sizes, p.duration, p.all_pairs, self.traces.get(p.trace, ""))
            for p in self.config.probes_for(backend, "pair")
        )
        return hashlib.sha256(repr(probes).encode()).hexdigest()[:32]

    def in_zone(self, zone: str) -> "Settings":
        return replace(self, config=self.config.model_copy(update={"zone": zone}))

    def text(self) -> str:
        """YAML. Only the values of the libraries' own tuning variables are shown."""
        shown = self.config.model_dump(mode="json")
        for name in shown["env"]:
            if not name.startswith(_PLAIN_VARIABLES) or any(w in name for w in _SECRET_WORDS):
                shown["env"][name] = _HIDDEN
        return yaml.safe_dump(shown, sort_keys=False, allow_unicode=True)


def load_settings(path: str | None) -> Settings:
    """Raises UsageError."""
    config = load_config(path)
    token = read_token(config.peers.token_file) if config.peers.token_file else None
    traces = {p.trace: check_trace(p.trace) for p in config.probes.values() if p.trace}
    return Settings(config, token, traces)
