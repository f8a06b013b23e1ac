"""A throwaway environment on top of the running Python, whose own packages stay untouched."""

import sys
import sysconfig
import venv

from benchmarks.gpu_check.wheels import PROJECT, REQUIREMENTS, ROOT


def create(directory):
    """Makes an environment that sees the checkout and the running Python's packages.

    Returns its Python. The checkout is not built, because that would need more wheels.
    """
    venv.create(directory, symlinks=True)
    python = directory / "bin/python"
    packages = sysconfig.get_path("purelib", "venv", {"base": directory})
    with open(f"{packages}/outer.pth", "w") as file:
        print(ROOT / "exporter", *sys.path, sep="\n", file=file)
    for name, target in PROJECT["scripts"].items():
        module, function = target.split(":")
        script = python.with_name(name)
        script.write_text(
            f"#!{python}\nimport sys\nfrom {module} import {function}\nsys.exit({function}())\n"
        )
        script.chmod(0o755)
    return python


def install_command(python, wheels):
    """The command that adds what is missing or too old: from `wheels`, if there are any."""
    pip = ["-m", "pip"]
    source = []
    if carried := next(wheels.glob("pip-*.whl"), None):
        pip, source = [carried / "pip"], ["--no-index", f"--find-links={wheels}"]
    quiet = ["--quiet", "--disable-pip-version-check", "--no-warn-conflicts", "--no-cache-dir"]
    return [python, *pip, "install", "--no-compile", "--retries=1", *quiet, *source, *REQUIREMENTS]
