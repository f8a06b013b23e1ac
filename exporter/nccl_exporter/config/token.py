"""Reads the token file. It is a module of its own so that commands need not import pydantic."""

from nccl_exporter.config.text import read_text
from nccl_exporter.errors import UsageError

MIN_TOKEN_LENGTH = 16
MAX_TOKEN_BYTES = 4096

#: Carries the token on the web port, where basic auth may have taken `Authorization`.
TOKEN_HEADER = "X-NCCL-Exporter-Token"


def read_token(path: str) -> bytes:
    """Returns the shared secret, whatever the file's encoding. Raises UsageError."""
    token = read_text(path, MAX_TOKEN_BYTES).strip()
    remedy = "make one with `openssl rand -hex 32`"
    if len(token) < MIN_TOKEN_LENGTH:
        raise UsageError(
            f"{path}: the token has {len(token)} characters, and needs at least "
            f"{MIN_TOKEN_LENGTH}; {remedy}"
        )
    if not token.isprintable():
        raise UsageError(f"{path}: the token must be one line of printable text; {remedy}")
    return token.encode()
