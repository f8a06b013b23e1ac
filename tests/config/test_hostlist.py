import os
import subprocess
import sys
from random import Random

import pytest

from nccl_exporter.config.hostlist import MAX_NAMES, expand, fold
from tests.support.tools import need


@pytest.mark.parametrize(
    ("hostlist", "names"),
    [
        ("", ""),
        ("gpu-[008-010]", "gpu-008 gpu-009 gpu-010"),
        ("n[8-10]", "n8 n9 n10"),
        ("n[098-100]", "n098 n099 n100"),
        ("n[1,01,3-4],login", "n1 n01 n3 n4 login"),
        ("n[10-11,3,1]", "n10 n11 n3 n1"),
        ("r[1-2]n[1,3]", "r1n1 r1n3 r2n1 r2n3"),
        ("n1[0-1]0-ib.example", "n100-ib.example n110-ib.example"),
        ("host[1-2]:9000", "host1:9000 host2:9000"),
        ("127.0.0.[1-2]", "127.0.0.1 127.0.0.2"),
        ("[::1]:9747,[fe80::1%eth0]", "[::1]:9747 [fe80::1%eth0]"),
        (" a, b\r\nc\tn[1, 2 - 3],a,", "a b c n1 n2 n3"),
    ],
)
def test_expand(hostlist, names):
    assert expand(hostlist) == names.split()


@pytest.mark.parametrize(
    ("hostlist", "cause"),
    [
        ("n[1-4", "other half"),
        ("n1-4]", "other half"),
        ("n[[1-4]]", "other half"),
        ("n[]", "neither a number nor a range"),
        ("n[a-c]", "neither a number nor a range"),
        ("n[1\N{EN DASH}4]", "neither a number nor a range"),
        ("n[1-9/2]", "neither a number nor a range"),
        ("n[4-1]", "backwards"),
        ("n[1-4]!n2", "'!' cannot be in a name"),
        ("n[1-4]&n2", "'&' cannot be in a name"),
        ("@gpus", "'@' cannot be in a name"),
        ("n*", r"'\*' cannot be in a name"),
        ("n{1..4}", "'{' cannot be in a name"),
        ("n[0-999999999999999999]", f"at most {MAX_NAMES}"),
        ("a[1-999]b[1-999]c[1-999]", f"at most {MAX_NAMES}"),
        ("a[1-40000],b[1-40000]", f"at most {MAX_NAMES}"),
        ("n" * 400 + "[1-9]", "at most 300 characters"),
    ],
)
def test_a_bad_hostlist_is_refused_with_its_cause(hostlist, cause):
    with pytest.raises(ValueError, match=cause):
        expand(hostlist)


def test_fold():
    assert fold([]) == ""
    assert fold(["n2", "n2"]) == "n2"
    assert fold(expand("gpu-[001-128],login,n[9-11,13]")) == "gpu-[001-128],login,n[9-11,13]"
    for name in ("a,b", "a b", "n[1]", "-x", ""):
        with pytest.raises(ValueError, match="cannot be in a hostlist"):
            fold([name])


@pytest.mark.system
def test_slurm_reads_the_same_names(tmp_path):
    conf = tmp_path / "slurm.conf"
    conf.write_text("ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\n")

    def slurm(hostlist):
        argv = [need("scontrol"), "show", "hostnames", hostlist]
        env = {**os.environ, "SLURM_CONF": str(conf)}
        return sorted(subprocess.check_output(argv, env=env, text=True).split())

    rng = Random(0)
    forms = ["n{}", "n{:02}", "n{:03}", "r1n{}", "r{}n1", "g{}-ib", "10.0.0.{}", "{}", "x{:022}"]
    for share in (0.1, 0.5, 0.9, 1):
        names = {f.format(n) for f in forms for n in range(120) if rng.random() < share}
        assert slurm(fold(names)) == sorted(expand(fold(names))) == sorted(names)
    for hostlist in ("n[01-100]", "n[8-010]", "r[1-2]n[08-11],a b"):
        assert slurm(hostlist) == sorted(expand(hostlist))


def test_clustershell_reads_no_config():
    code = "import sys, nccl_exporter.config.hostlist; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {m for m in modules if m.startswith("ClusterShell.")} == {"ClusterShell.RangeSet"}
