"""The file that a command's `--output` names, where `-` stands for standard output."""

from pathlib import Path

from nccl_exporter.errors import UsageError


def write_output(path: str, text: str) -> None:
    if path == "-":
        print(text)
        return
    try:
        Path(path).write_text(f"{text}\n", encoding="utf-8")
    except OSError as error:
        raise UsageError(f"{path}: cannot write it: {error.strerror}") from None
