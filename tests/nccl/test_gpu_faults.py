"""A fault of one GPU is named as that GPU, and not as its neighbours or their links."""

import pytest

from tests.standin.fleet import P2P, Fleet, Named

ECC_UNCORRECTABLE = 214
CONFIG = {
    "schedule": {"timeout": "12s"},
    "probes": {"p2p": {**P2P, "sizes": ["128KiB"], "duration": "30ms"}},
    "peers": {"static": []},
}


@pytest.mark.parametrize(
    ("setting", "value", "reason"),
    [
        ("hang", 1, "unreachable"),
        ("error", ECC_UNCORRECTABLE, "unreachable"),
        ("corrupt", 1024, "corrupt"),
    ],
)
def test_one_faulty_gpu_of_four(tmp_path, setting, value, reason):
    expected = Named("node-1", "device", reason, "gpu2")
    with Fleet(tmp_path, nodes=1, gpus=4, config=CONFIG) as fleet, fleet.blaming_only(expected):
        fleet.run_until(fleet.is_sound)
        fleet.hardware["node-1"].set(setting, value, index=2)
        fleet.run_until(lambda: fleet.findings() == {expected}, rounds=3)
        assert fleet.statuses() == {"node-1": "degraded"}
        assert not fleet.problems()
        fleet.heal()
        # An unreachable GPU is left out until half an interval has passed.
        fleet.reload("node-1", {"schedule": {"interval": "10s"}})
        fleet.run_until(fleet.is_sound)
