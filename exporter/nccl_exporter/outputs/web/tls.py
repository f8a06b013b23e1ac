"""`tls_server_config` of the Prometheus exporter-toolkit, on Python's ssl module."""

import contextlib
import ctypes
import ipaddress
import os
import ssl
from collections.abc import Iterator
from typing import Annotated, Any, Literal, NoReturn, Self

from pydantic import AfterValidator, model_validator

from nccl_exporter.config.schema import Section, Text
from nccl_exporter.config.text import read_text

_CLOSE_ON_EXEC = 1
_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
_VERIFY = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}
#: Go's names, and OpenSSL's. As in Go, the suites of TLS 1.3 may be listed but are always on.
_CIPHERS = {
    f"TLS_ECDHE_{signature}_WITH_{go}": f"ECDHE-{signature}-{openssl}"
    for signature in ("ECDSA", "RSA")
    for go, openssl in {
        "AES_128_GCM_SHA256": "AES128-GCM-SHA256",
        "AES_256_GCM_SHA384": "AES256-GCM-SHA384",
        "CHACHA20_POLY1305_SHA256": "CHACHA20-POLY1305",
        "AES_128_CBC_SHA": "AES128-SHA",
        "AES_256_CBC_SHA": "AES256-SHA",
    }.items()
} | dict.fromkeys(
    ("TLS_AES_128_GCM_SHA256", "TLS_AES_256_GCM_SHA384", "TLS_CHACHA20_POLY1305_SHA256"), ""
)


def _cipher(name: str) -> str:
    if name not in _CIPHERS:
        raise ValueError(f"{name[:60]!r} is not supported; allowed: {', '.join(_CIPHERS)}")
    return name


class TlsSettings(Section):
    cert: Text = ""
    key: Text = ""
    client_ca: Text = ""
    cert_file: Text = ""
    key_file: Text = ""
    client_ca_file: Text = ""
    client_auth_type: Literal[
        "NoClientCert", "VerifyClientCertIfGiven", "RequireAndVerifyClientCert"
    ] = "NoClientCert"
    client_allowed_sans: tuple[Text, ...] | None = None
    min_version: Literal["TLS12", "TLS13"] = "TLS12"
    max_version: Literal["TLS12", "TLS13"] = "TLS13"
    cipher_suites: tuple[Annotated[str, AfterValidator(_cipher)], ...] = ()
    prefer_server_cipher_suites: bool = True

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if not self.model_fields_set:
            return self
        for name in ("cert", "key", "client_ca"):
            inline, file = getattr(self, name), getattr(self, f"{name}_file")
            if inline and file:
                raise ValueError(f"give {name} or {name}_file, not both")
            if name != "client_ca" and not (inline or file):
                raise ValueError(f"{name}_file or {name} is required")
        verifies = self.client_auth_type != "NoClientCert"
        if verifies != bool(self.client_ca or self.client_ca_file):
            raise ValueError(
                "client_ca_file (or client_ca) and a client_auth_type that verifies, "
                "such as RequireAndVerifyClientCert, need each other"
            )
        if self.client_allowed_sans is not None and not verifies:
            raise ValueError("client_allowed_sans needs a client_auth_type that verifies")
        if self.min_version > self.max_version:
            raise ValueError("min_version is above max_version")
        return self

    def files(self, directory: str) -> list[str]:
        names = (self.cert_file, self.key_file, self.client_ca_file)
        return [os.path.join(directory, name) for name in names if name]

    def allows(self, certificate: dict[str, Any] | None) -> bool:
        """Whether a verified client, or one without a certificate, passes the list of names."""
        if self.client_allowed_sans is None:
            return True
        names = (certificate or {}).get("subjectAltName", ())
        return any(_canonical(kind, name) in self.client_allowed_sans for kind, name in names)

    def context(self, directory: str) -> ssl.SSLContext | None:
        """Returns None if TLS is off. Raises ValueError or UsageError."""
        if not self.model_fields_set:
            return None
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = _VERSIONS[self.min_version]
        context.maximum_version = _VERSIONS[self.max_version]
        context.verify_mode = _VERIFY[self.client_auth_type]
        if not self.prefer_server_cipher_suites:
            context.options &= ~ssl.OP_CIPHER_SERVER_PREFERENCE
        if ciphers := ":".join(_CIPHERS[name] for name in self.cipher_suites if _CIPHERS[name]):
            context.set_ciphers(ciphers)
        elif self.cipher_suites:
            context.minimum_version = ssl.TLSVersion.TLSv1_3
        with (
            _in_memory(self._pem("cert", directory)) as cert,
            _in_memory(self._pem("key", directory)) as key,
        ):
            try:
                context.load_cert_chain(cert, key, _no_password)
            except ssl.SSLError as error:
                names = f"{self.cert_file or 'cert'} and {self.key_file or 'key'}"
                cause = error.reason or "not PEM"
                raise ValueError(f"{names} are not a certificate and its key: {cause}") from None
        if context.verify_mode != ssl.CERT_NONE:
            with _in_memory(self._pem("client_ca", directory)) as authority:
                try:
                    context.load_verify_locations(authority)
                except ssl.SSLError:
                    name = self.client_ca_file or "client_ca"
                    raise ValueError(f"{name} holds no PEM certificate") from None
        return context

    def _pem(self, name: str, directory: str) -> str:
        inline: str = getattr(self, name)
        return inline or read_text(os.path.join(directory, getattr(self, f"{name}_file")))


def _canonical(kind: str, name: object) -> object:
    """Returns an IP address in its usual short form; OpenSSL writes IPv6 in full and capitals."""
    if kind == "IP Address":
        with contextlib.suppress(ValueError):
            return str(ipaddress.ip_address(str(name).strip()))
    return name


def _no_password() -> NoReturn:
    raise ValueError("the key is encrypted; give one without a passphrase")


@contextlib.contextmanager
def _in_memory(text: str) -> Iterator[str]:
    """Yields a path to the text in memory. ssl reads only paths, and a key must stay off disk."""
    # conda's builds of Python have no os.memfd_create.
    fd = ctypes.CDLL(None, use_errno=True).memfd_create(b"pem", _CLOSE_ON_EXEC)
    if fd < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    with open(fd, "wb") as file:
        file.write(text.encode())
        file.flush()
        yield f"/proc/self/fd/{file.fileno()}"
