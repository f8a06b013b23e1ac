"""Sixteen days of a few links in a real Prometheus: the warning, its panel, and acceptances."""

import json
import subprocess
import time

import pytest
import yaml

from tests.grafana.viewer import GENERATED
from tests.support.prometheus import Prometheus
from tests.support.tools import need

HOUR, DAYS = 3600, 17
#: By receiving node: a link's bandwidth on a day, as a share of its first.
SHARES = {
    "ageing": lambda day: 0.994**day,
    "steady": lambda day: 1 - 0.02 * (int(2 * day) % 3),
    "stepped": lambda day: 1 if day < 12 else 0.5,
    "named": lambda day: 0.97**day,
}


def link(dst, src="gpu-1"):
    ends = {"src_node": src, "src_device": "gpu0", "dst_node": dst, "dst_device": "gpu0"}
    return {**ends, "backend": "nccl", "size_bytes": "67108864"}


def selector(name, labels):
    return f"{name}{{{','.join(f'{key}={json.dumps(value)}' for key, value in labels.items())}}}"


@pytest.mark.parametrize(
    ("senders", "what"), [(["gpu-1"], "gpu-1/gpu0 -> ageing/gpu0"), (["gpu-1", "gpu-2"], "2 links")]
)
def test_only_a_loss_in_both_weeks_warns_and_only_once(tmp_path, senders, what):
    (group,) = yaml.safe_load((GENERATED / "prometheus-rules.yaml").read_text())["groups"]
    (rule,) = [each for each in group["rules"] if each["alert"] == "NcclLinkDeclining"]
    (tmp_path / "rule.yaml").write_text(yaml.safe_dump({"groups": [group | {"rules": [rule]}]}))
    inputs = [
        {
            "series": selector("nccl_link_bandwidth_bytes_per_second", link(dst, src)),
            "values": " ".join(str(48e9 * share(hour / 24)) for hour in range(24 * DAYS + 1)),
        }
        for dst, share in SHARES.items()
        for src in senders
    ]
    inputs.append({"series": 'nccl_finding{node="named"}', "values": f"1x{24 * DAYS}"})
    ends = {k: v for k, v in link("ageing").items() if k[3] == "_"} if len(senders) == 1 else {}
    text = (
        f"Bandwidth has fallen by over 3 % in each of the last two weeks on {what}."
        " The fleet dashboard's panel Declining links has the figures."
    )
    texts = {"summary": f"Declining from week to week: {what}", "description": text}
    page = {"exp_labels": ends | rule["labels"], "exp_annotations": rule["annotations"] | texts}
    checks = [
        {"eval_time": f"{day}d", "alertname": rule["alert"], "exp_alerts": pages}
        for day, pages in ((13, []), (DAYS, [page]))
    ]
    test = {"interval": "1h", "input_series": inputs, "alert_rule_test": checks}
    suite = {"rule_files": ["rule.yaml"], "evaluation_interval": "1h", "tests": [test]}
    (file := tmp_path / "test.yaml").write_text(yaml.safe_dump(suite))
    done = subprocess.run([need("promtool"), "test", "rules", file], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_the_dashboards_list_declining_links_and_acceptances(tmp_path, grafana):
    end, prometheus = int(time.time()) // (12 * HOUR) * 12 * HOUR, Prometheus(tmp_path, [])
    lines = [
        f"{selector('nccl_link_bandwidth_bytes_per_second', link(dst))} "
        f"{48e9 * share(day)} {end - (14 - day) * 24 * HOUR}"
        for dst, share in SHARES.items()
        for day in (0, 7, 14)
    ]
    accepted = {"node": "stepped", "component": "nic", "device": "gpu0"}
    lines += [
        f"{selector('nccl_link_up', link('stepped'))} 1 {end}",
        f'nccl_node_info{{node="stepped"}} 1 {end}',
        f"{selector('nccl_acceptance_timestamp_seconds', accepted)} {end - 48 * HOUR} {end}",
    ]
    with prometheus.holding(lines):
        fleet = grafana.open("fleet", prometheus, end=end)
        rows = [(row["To"].text, row["Of last week"].text) for row in fleet.rows("Declining links")]
        assert rows == [("named", "81%"), ("ageing", "96%")]
        (row,) = fleet.rows("Accepted as intended")
        fleet.page.screenshot(path=tmp_path / "fleet.png")
        (same,) = grafana.follow(row["Node"], prometheus, end=end).rows("Accepted as intended")
        for each in (row, same):
            assert [each[c].text for c in ("Part", "Device", "Age")] == ["nic", "gpu0", "2 days"]
