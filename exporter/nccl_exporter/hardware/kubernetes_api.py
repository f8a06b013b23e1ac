"""Calls to the Kubernetes API server, as the pod's service account."""

import contextlib
import json
import os
import ssl
from pathlib import Path
from typing import Any

import aiohttp

from nccl_exporter.config.units import parse_address
from nccl_exporter.errors import UserError

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
TIMEOUT = 10.0
# A plain merge patch replaces whole lists, and so would erase the node's Ready condition.
_PATCH = "application/strategic-merge-patch+json"


class ApiError(UserError):
    """The API server could not be asked, or refused. `status` is 0 where it never answered."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


async def call(account: Path, method: str, path: str, body: object = None) -> dict[str, Any]:
    """Makes one request on a connection of its own, since calls are minutes apart."""
    url = _server() + path
    token, authority = _credentials(account)
    headers = {
        "Authorization": f"Bearer {token}",
        "Content-Type": _PATCH if method == "PATCH" else "application/json",
        "User-Agent": "nccl-exporter",
    }
    data = None if body is None else json.dumps(body)
    try:
        async with (
            aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT)) as session,
            session.request(
                method, url, data=data, headers=headers, ssl=authority, allow_redirects=False
            ) as response,
        ):
            status, content = response.status, await response.read()
    except TimeoutError:
        raise ApiError(f"{method} {url}: no answer in {TIMEOUT:.0f} s") from None
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise ApiError(f"{method} {url}: {error}") from None
    reply = None
    with contextlib.suppress(ValueError):
        reply = json.loads(content)
    if status < 300 and isinstance(reply, dict):
        return reply
    cause = isinstance(reply, dict) and reply.get("message")
    cause = cause or "the reply is not a Kubernetes object"
    raise ApiError(f"{method} {url}: HTTP {status}: {cause}", status)


def _server() -> str:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not host:
        raise ApiError(
            "KUBERNETES_SERVICE_HOST is not set; the kubernetes settings work only in a pod"
        )
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    try:
        address = parse_address(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")
    except ValueError as error:
        raise ApiError(f"KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT: {error}") from None
    return f"https://{address}"


def _credentials(account: Path) -> tuple[str, ssl.SSLContext]:
    """Reads the token and the CA anew, because the kubelet replaces the token every hour."""
    file = account / "token"
    try:
        token = file.read_text("ascii").strip()
        file = account / "ca.crt"
        authority = ssl.create_default_context(cafile=file)
        # Python 3.13 turns this on, and then refuses the CAs of older clusters, as on EKS, for
        # having no key identifier. The chain and the name are checked without it.
        authority.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return token, authority
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise ApiError(f"{file}: {cause}; the pod needs its service account mounted") from None
