"""Runs one step under a deadline, and writes the report of all steps."""

import os
import signal
import subprocess
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

from benchmarks.gpu_check.wheels import ROOT

#: A step that is out of time is interrupted, and has this long to say how far it came.
GRACE = 5.0
PASSED, FAILED, CUT_OFF, NOT_RUN = "passed", "FAILED", "CUT OFF", "NOT RUN"
NOT_INSTALLED = "not installed"
_ERROR_CHARACTERS = 4000


class StepResult(NamedTuple):
    status: str
    seconds: float = 0.0
    #: Markdown.
    output: str = ""
    errors: str = ""


def run(argv, seconds):
    """Returns within `seconds`, with the command's process group killed."""
    if seconds <= GRACE:
        return StepResult(NOT_RUN, output="No time was left.")
    began = time.monotonic()
    # Files, because a pipe would stay open for as long as any descendant lives.
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        process = subprocess.Popen(
            argv,
            cwd=ROOT,
            env={**os.environ, "PYTHONUNBUFFERED": "1"},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=True,
        )
        try:
            status = FAILED if process.wait(seconds - GRACE) else PASSED
        except subprocess.TimeoutExpired:
            status = CUT_OFF
        finally:
            _end(process)
        return StepResult(status, time.monotonic() - began, _read(output), _read(errors))


def _end(process):
    """A step's daemons are in groups of their own, and the kernel kills them along with it."""
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGINT)
        process.wait(GRACE)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def _read(file):
    file.seek(0)
    return file.read().decode(errors="replace").strip()


def as_code(text):
    return f"````text\n{text}\n````" if text else ""


def render(heading, results):
    """The report: a table of the steps, and then what each has printed."""
    summary = ["| step | result | seconds | targets missed |", "|---|---|---:|---:|"]
    sections = []
    for title, result in results.items():
        missed = result.output.count("| missed |") or ""
        summary.append(f"| {title} | {result.status} | {result.seconds:.0f} | {missed} |")
        trouble = result.status in (FAILED, CUT_OFF)
        errors = as_code(result.errors[-_ERROR_CHARACTERS:]) if trouble else ""
        if result.output or errors:
            sections += [f"## {title}: {result.status}", result.output, errors]
    return "\n\n".join(filter(None, [heading, "\n".join(summary), *sections])) + "\n"
