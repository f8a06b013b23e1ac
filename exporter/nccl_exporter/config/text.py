"""Reads a small text file however an editor or a shell saved it."""

from json import detect_encoding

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
    # YAML and JSON share the rule that tells UTF-8, UTF-16 and UTF-32 apart.
    encoding = detect_encoding(data).removesuffix("-sig")
    try:
        return _tidy(data.decode(encoding))
    except UnicodeDecodeError as error:
        line = _tidy(data[: error.start].decode(encoding, "replace")).count("\n") + 1
        raise UsageError(
            f"{path}:{line}: this is not {encoding.upper()} text; save the file as UTF-8"
        ) from None


def _tidy(text: str) -> str:
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
