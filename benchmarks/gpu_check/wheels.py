"""Downloads what `make gpu-check` needs besides torch, for a machine that has no network."""

import argparse
import platform
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WHEELS = ROOT / ".wheels"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
_GPU_TESTS_NEED = ["hypothesis", "pytest", "pytest-timeout"]
REQUIREMENTS = [
    *(each for each in PROJECT["dependencies"] if not each.startswith("torch")),
    *PROJECT["optional-dependencies"]["plot"],
    *_GPU_TESTS_NEED,
]
#: glibc 2.28 is the oldest that torch's own wheels run on.
_PLATFORMS = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]


def main():
    parser = argparse.ArgumentParser(prog="make gpu-wheels ARGS=", description=__doc__)
    parser.add_argument(
        "--python-version", default=platform.python_version(), help="that of the GPU machine"
    )
    parser.add_argument("--arch", default=platform.machine(), help="x86_64 or aarch64")
    args = parser.parse_args()
    shutil.rmtree(WHEELS, ignore_errors=True)
    command = [sys.executable, "-m", "pip", "download", "--quiet", f"--dest={WHEELS}"]
    command += ["--only-binary=:all:", f"--python-version={args.python_version}"]
    command += [f"--platform={name}_{args.arch}" for name in _PLATFORMS]
    # pip goes along, since an environment that uv made has none.
    if status := subprocess.run([*command, "pip", *REQUIREMENTS]).returncode:
        sys.exit(status)
    size = sum(wheel.stat().st_size for wheel in WHEELS.iterdir())
    print(f"{WHEELS} holds {size / 1e6:.0f} MB for Python {args.python_version} on {args.arch}.")


if __name__ == "__main__":
    main()
