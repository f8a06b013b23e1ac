"""The file of `--web.config.file`, in the Prometheus exporter-toolkit's format."""

import os
import re
import ssl
import time
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import structlog
from pydantic import AfterValidator, Field, StringConstraints, model_validator

from nccl_exporter.config.schema import Duration, Name, Section
from nccl_exporter.config.validation import load_file
from nccl_exporter.errors import UsageError
from nccl_exporter.model.token_bucket import TokenBucket
from nccl_exporter.outputs.web.tls import TlsSettings

RETRY_SECONDS = 1.0

log = structlog.get_logger()

HeaderName = Literal[
    "Content-Security-Policy",
    "Strict-Transport-Security",
    "X-Content-Type-Options",
    "X-Frame-Options",
    "X-XSS-Protection",
]
_HEADER_VALUES = {"X-Content-Type-Options": ["nosniff"], "X-Frame-Options": ["deny", "sameorigin"]}
_BCRYPT = r"\$2[aby]\$(0[4-9]|[12]\d|3[01])\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}"


def _hash(value: str) -> str:
    if not re.fullmatch(_BCRYPT, value.strip(), re.ASCII):
        raise ValueError("the password must be a bcrypt hash; make one with `htpasswd -nBC 10 ''`")
    return value.strip()


class HttpSettings(Section):
    http2: bool = False
    headers: dict[HeaderName, Annotated[str, StringConstraints(strip_whitespace=True)]] = Field({})

    @model_validator(mode="after")
    def _check_supported(self) -> Self:
        if self.http2:
            raise ValueError("HTTP/2 is not supported; only `http2: false` is allowed")
        for name, value in self.headers.items():
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"headers.{name} must be one line of ASCII text")
            if value and value not in _HEADER_VALUES.get(name, [value]):
                raise ValueError(f"headers.{name} must be {' or '.join(_HEADER_VALUES[name])}")
        return self


class RateLimit(Section):
    interval: Duration = 0
    burst: int = 0

    @model_validator(mode="after")
    def _check_burst(self) -> Self:
        if self.interval and not 1 <= self.burst <= 10**9:
            raise ValueError("with an interval, burst must be from 1 to 1000000000")
        return self


class WebSettings(Section):
    tls_server_config: TlsSettings = TlsSettings()
    http_server_config: HttpSettings = HttpSettings()
    basic_auth_users: dict[Name, Annotated[str, AfterValidator(_hash)]] = Field({})
    rate_limit: RateLimit = RateLimit()


@dataclass(frozen=True)
class WebConfig:
    settings: WebSettings
    context: ssl.SSLContext | None = None
    bucket: TokenBucket | None = None
    #: The path, inode, size and times of each file, taken just before it was read.
    stamps: tuple[tuple[str, object], ...] = ()


def _stamp(path: str) -> tuple[str, object]:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return path, None
    return path, (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def load_web_config(path: str | None) -> WebConfig:
    """Reads the file and the certificates that it names. Raises UsageError."""
    if not path:
        return WebConfig(WebSettings())
    own = _stamp(path)
    settings = load_file(path, WebSettings)
    tls, limit, directory = settings.tls_server_config, settings.rate_limit, os.path.dirname(path)
    stamps = (own, *map(_stamp, tls.files(directory)))
    try:
        context = tls.context(directory)
    except (UsageError, ValueError, OSError) as error:
        raise UsageError(f"{path}: tls_server_config: {error}") from None
    bucket = TokenBucket(1 / limit.interval, limit.burst) if limit.interval else None
    return WebConfig(settings, context, bucket, stamps)


class LiveWebConfig:
    """Reloads the files when they change, and keeps the last good config while they are bad."""

    def __init__(self, path: str | None) -> None:
        self._path = path
        self._config = load_web_config(path)
        self._problem = ""
        self._retry_at = 0.0
        if path and not (self._config.context or self._config.settings.basic_auth_users):
            log.warning("the web config turns on neither TLS nor basic auth", file=path)

    def current(self) -> WebConfig:
        changed = any(_stamp(path) != (path, stamp) for path, stamp in self._config.stamps)
        if changed and time.monotonic() >= self._retry_at:
            try:
                self._config, self._problem = self._renewed(), ""
                log.info("web config renewed", file=self._path)
            except UsageError as error:
                if str(error) != self._problem:
                    log.error("web config refused; the last good one stays", error=str(error))
                self._problem, self._retry_at = str(error), time.monotonic() + RETRY_SECONDS
        return self._config

    def _renewed(self) -> WebConfig:
        old, new = self._config, load_web_config(self._path)
        # A file that is being rewritten is empty for a moment, which must not open the port.
        if (old.context is None) != (new.context is None):
            raise UsageError(f"{self._path}: turning TLS on or off needs a restart")
        if old.settings.basic_auth_users and not new.settings.basic_auth_users:
            raise UsageError(f"{self._path}: turning basic auth off needs a restart")
        return new
