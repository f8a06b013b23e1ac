"""Reads the token file. It is a module of its own so that commands need not import pydantic."""

from nccl_exporter.config.text import read_text
from nccl_exporter.errors import UsageError

MIN_TOKEN_LENGTH = 16
MAX_TOKEN_BYTES = 4096

#: Carries the token on the web port, where basic auth may have taken `Authorization`.
TOKEN_HEADER = "X-NCCL-Exporter-Token"

_REMEDY = "make one with `openssl rand -hex 32`"


def read_tokens(path: str) -> tuple[bytes, ...]:
    """Returns the token to call with, and a second one to accept if any. Raises UsageError."""
    numbered = enumerate(read_text(path, 2 * MAX_TOKEN_BYTES + 16).split("\n"), 1)
    lines = {f"{path}:{number}": line.strip() for number, line in numbered if line.strip()}
    if len(lines) > 2:
        raise UsageError(f"{path}: the file has {len(lines)} lines; it may hold one token, or two")
    for place, token in lines.items() or [(path, "")]:
        # Were it taken for a token, anybody could guess it.
        if token.startswith("#") and len(lines) > 1:
            raise UsageError(f"{place}: the file cannot have comments; each line is a token")
        if len(token) < MIN_TOKEN_LENGTH:
            raise UsageError(
                f"{place}: the token has {len(token)} characters, and needs at least "
                f"{MIN_TOKEN_LENGTH}; {_REMEDY}"
            )
        if not token.isprintable() or len(token.encode()) > MAX_TOKEN_BYTES:
            raise UsageError(
                f"{place}: the token must be printable text of at most {MAX_TOKEN_BYTES} bytes; "
                f"{_REMEDY}"
            )
    return tuple(token.encode() for token in lines.values())


def read_token(path: str) -> bytes:
    """Returns the token to call with. Raises UsageError."""
    return read_tokens(path)[0]
