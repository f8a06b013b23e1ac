"""The lock file for bare metal agrees with the package and with the tested versions."""

import re
import tomllib

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.tools import ROOT

LOCK = (ROOT / "requirements.lock").read_text()


def pins(text):
    found = re.findall(r"(?m)^([\w.-]+)===?(\S+)", text)
    return {canonicalize_name(name): version for name, version in found}


def test_it_has_every_dependency_at_its_tested_version():
    project, locked = tomllib.loads((ROOT / "pyproject.toml").read_text()), pins(LOCK)
    needed = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    for each in map(Requirement, needed):
        assert each.specifier.contains(locked[canonicalize_name(each.name)]), "run make lock"
    tested = pins("".join(path.read_text() for path in sorted(ROOT.glob("constraints*"))[::-1]))
    assert {name: tested.get(name, each) for name, each in locked.items()} == locked, (
        "run make lock"
    )


def test_each_package_has_a_hash_and_nothing_names_an_index():
    entries = re.sub(r"(?m)^#.*\n", "", LOCK).replace("\\\n", "").splitlines()
    pattern = r"[\w.-]+===?[\w.]+(\s+--hash=sha256:[0-9a-f]{64})+"
    assert [each[:40] for each in entries if not re.fullmatch(pattern, each)] == []
