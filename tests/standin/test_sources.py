"""The stand-in stays a test double."""

import re
import subprocess

import pytest

from tests.support.tools import ROOT, need


def test_the_package_knows_nothing_of_it():
    sources = list((ROOT / "exporter").rglob("*.py"))
    assert sources
    assert [path for path in sources if re.search(r"(?i)\bstandin(?!g)", path.read_text())] == []


@pytest.mark.system
def test_its_script_passes_shellcheck():
    subprocess.run([need("shellcheck"), ROOT / "tests/standin/enter.sh"], check=True)
