"""Reads a small text file however an editor or a shell saved it."""

import webencodings

from nccl_exporter.errors import UsageError

MAX_BYTES = 1 << 20


def read_text(path: str, max_bytes: int = MAX_BYTES) -> str:
    """Returns the text without a byte order mark, and with `\\n` for every kind of line end."""
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise UsageError(f"{path}: cannot read the file: {cause}") from None
    if len(data) > max_bytes:
        raise UsageError(f"{path}: the file is larger than the limit of {max_bytes} bytes")
    try:
        text: str = webencodings.decode(data, "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise UsageError(f"{path}:{line}: text has no NUL bytes; save the file as UTF-8")
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
