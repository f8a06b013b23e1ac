"""How commands call a running exporter, or a Prometheus server.

It uses the standard library alone: a Slurm prolog runs `pause` before every job, and importing
aiohttp would take longer than the call.
"""

import argparse
import base64
import http.client
import json
import ssl
from typing import Any
from urllib.parse import SplitResult, quote, unquote, urlsplit

from nccl_exporter.config.text import read_text
from nccl_exporter.config.token import TOKEN_HEADER, read_token
from nccl_exporter.errors import UsageError, UserError
from nccl_exporter.system.printable import printable

DEFAULT_URL = "http://localhost:9746"
CONNECT_SECONDS = 10.0
MAX_ANSWER_BYTES = 1 << 30


class NoDaemon(UserError):
    """Nothing listens at the address."""


class Refused(UserError):
    """The server answered, with an error."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status


class Client:
    """Calls the server that the command's `--url` names, with the credentials in its flags."""

    def __init__(self, args: argparse.Namespace) -> None:
        self._args, self.url = args, _parse_url(args.url)

    def request(self, method: str, path: str, timeout: float | None = 30.0) -> dict[str, Any]:
        """Returns the JSON object that the server answers."""
        data = _json(self.fetch(method, path, timeout))
        if not isinstance(data, dict):
            raise Refused(f"the answer to {path.partition('?')[0]} is not a JSON object", 200)
        return data

    def fetch(self, method: str, path: str, timeout: float | None = 30.0) -> bytes:
        """Returns a successful answer's body. No proxy or redirect ever sees the credentials."""
        url = self.url
        where = f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
        headers = _headers(self._args, url)
        connection = _connection(self._args, url, min(CONNECT_SECONDS, timeout or CONNECT_SECONDS))
        base = quote(url.path.rstrip("/").removesuffix("/metrics"), safe="/%:@")
        try:
            connection.connect()
            connection.sock.settimeout(timeout)
            connection.request(method, base + path, headers=headers)
            response = connection.getresponse()
            content = response.read(MAX_ANSWER_BYTES + 1)
        except ConnectionRefusedError:
            raise NoDaemon(f"nothing listens at {where}; is the exporter running?") from None
        except TimeoutError:
            raise UserError(f"{where} did not answer in time") from None
        except (OSError, http.client.HTTPException, UnicodeError) as error:
            cause = printable(str(error) or type(error).__name__)[:300]
            raise UserError(f"cannot talk to {where}: {cause}{_hint(error, url)}") from None
        finally:
            connection.close()
        if len(content) > MAX_ANSWER_BYTES:
            raise UserError(f"{where} sent more than the limit of {MAX_ANSWER_BYTES} bytes")
        if response.status != 200:
            cause = printable(_cause(response, content), keep="\n")[:4000]
            place = where + base + path.partition("?")[0]
            raise Refused(f"{place} answered {response.status}: {cause}", response.status)
        return content


def _parse_url(text: str) -> SplitResult:
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            http.client.HTTPConnection(url.hostname, url.port or 80)
            return url
    except (ValueError, http.client.InvalidURL):
        pass
    shown = text.rpartition("@")[2][:100]
    raise UsageError(f"{shown!r} is not a server's URL; use a form such as {DEFAULT_URL}")


def _headers(args: argparse.Namespace, url: SplitResult) -> dict[str, str | bytes]:
    headers: dict[str, str | bytes] = {"Accept": "application/json"}
    if getattr(args, "token_file", None):
        headers[TOKEN_HEADER] = read_token(args.token_file)
    if bool(args.username) != bool(args.password_file):
        raise UsageError("--username and --password-file need each other")
    user, password = unquote(url.username or ""), unquote(url.password or "")
    if args.username:
        user, password = args.username, read_text(args.password_file).rstrip("\n")
    if user:
        pair = f"{user}:{password}".encode(errors="surrogateescape")
        headers["Authorization"] = b"Basic " + base64.b64encode(pair)
    return headers


def _connection(
    args: argparse.Namespace, url: SplitResult, timeout: float
) -> http.client.HTTPConnection:
    host = url.hostname or ""
    if args.key_file and not args.cert_file:
        raise UsageError("--key-file needs --cert-file")
    if url.scheme == "http":
        if args.ca_file or args.cert_file:
            raise UsageError("--ca-file and --cert-file need a URL that starts with https://")
        return http.client.HTTPConnection(host, url.port or 80, timeout=timeout)
    flag = f"--ca-file {args.ca_file}"
    try:
        context = ssl.create_default_context(cafile=args.ca_file)
        flag = f"--cert-file {args.cert_file} with its key"
        if args.cert_file:
            context.load_cert_chain(args.cert_file, args.key_file)
    except OSError as error:
        raise UsageError(f"cannot load {flag}: {error.strerror}") from None
    return http.client.HTTPSConnection(host, url.port or 443, timeout=timeout, context=context)


def _hint(error: Exception, url: SplitResult) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return "; give its CA with --ca-file, and use a name from its certificate"
    if not isinstance(error, ConnectionError | ssl.SSLError):
        return ""
    if url.scheme == "http":
        return "; if it serves TLS, use https://"
    return "; does it serve TLS, or want a client certificate (--cert-file)?"


def _json(content: bytes) -> object:
    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def _cause(response: http.client.HTTPResponse, content: bytes) -> str:
    if response.status == 401:
        return "it needs a valid --username and --password-file"
    if location := response.getheader("Location"):
        return f"it has moved to {location}"
    data = _json(content)
    return str((isinstance(data, dict) and data.get("error")) or response.reason)
