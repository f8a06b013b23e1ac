"""The text that `doctor` prints."""

import re
from collections.abc import Iterable
from typing import TextIO

from nccl_exporter.system.printable import printable

HIDDEN = "<hidden>"

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASS|KEY|AUTH|CRED", re.IGNORECASE)


def shown_value(name: str, value: str) -> str:
    """Returns an environment variable's value, unless its name suggests a secret."""
    return HIDDEN if _SECRET_NAME.search(name) else value


class Printout:
    """Prints as it goes, so that a step that hangs still leaves the facts before it."""

    def __init__(self, file: TextIO) -> None:
        self.problems: list[str] = []
        self._file = file
        self._secrets: list[str] = []

    def hide(self, secret: str) -> None:
        self._secrets.append(secret)

    def section(self, title: str) -> None:
        self._print(f"\n== {title}")

    def fact(self, name: str, value: object) -> None:
        self._print(f"{name}: {value}")

    def lines(self, lines: Iterable[str]) -> None:
        for line in lines:
            self._print(f"  {line}")

    def problem(self, text: str) -> None:
        """Adds a line to the problems that `conclude` prints."""
        self.problems.append(text)

    def conclude(self) -> None:
        self.section("Problems")
        for problem in dict.fromkeys(self.problems):
            self._print(f"- {problem}")
        if not self.problems:
            self._print("None found.")

    def _print(self, text: str) -> None:
        for secret in self._secrets:
            text = text.replace(secret, HIDDEN)
        lead = "\n" if text.startswith("\n") else ""
        print(lead + printable(text.removeprefix("\n"), keep="\t"), file=self._file, flush=True)
