"""The last release's source."""

import subprocess
import tempfile
from pathlib import Path

from tests.support.tools import ROOT, missing, need

RELEASE = "0.2.0"
COMMIT = "ebe07c8a76867b1a1b0892ca196e7cdc6ede5c00"


def released_env(parent):
    """Unpacks the released source, and returns the environment in which a daemon runs it."""
    archive = subprocess.run(
        [need("git"), "-C", ROOT, "archive", COMMIT, "exporter"], capture_output=True
    )
    if archive.returncode:
        missing(f"the released commit {COMMIT[:7]} is not here; run `git fetch --unshallow`")
    directory = Path(tempfile.mkdtemp(prefix="released-", dir=parent))
    subprocess.run([need("tar"), "-xC", directory], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(directory / "exporter")}
