"""What real daemons say of pods that have no plugin."""

import json

from tests.support.kubelet import devices, pod
from tests.support.nvml import uuid
from tests.support.tools import wait_for
from tests.support.web import command


def job(daemon, name, *flags):
    return command("job", name, "--url", daemon.url, *flags)


def holders(daemon):
    labels = (each.labels for each in daemon.samples("nccl_job_info"))
    return {(s["device"], s["job_id"], s["job_namespace"], s["job_pod"]) for s in labels}


def test_a_job_is_known_by_its_gpus_and_findings_and_outlasts_its_end_and_a_restart(nodes):
    first, second = nodes
    by_minor = f"nvidia{first.machine.nvml.gpus[5].minor}"
    first.kubelet.set_pods(pod("train-0", devices(uuid(0))), pod("train-v2-0", devices(by_minor)))
    second.kubelet.set_pods(pod("train-1", devices(uuid(0), uuid(1))))
    one, two = (node.daemon.start() for node in nodes)
    pods = {
        ("gpu0", "team/train-0", "team", "train-0"),
        ("gpu5", "team/train-v2-0", "team", "train-v2-0"),
    }
    wait_for(lambda: holders(one) == pods, "the pods")
    assert {each[0] for each in wait_for(lambda: holders(two), "the pod")} == {"gpu0", "gpu1"}
    blind = job(one, "team/train")
    assert blind.returncode == 3, blind.stderr
    assert "gpu-[1-2], with 3 devices" in blind.stdout
    assert "plugin wrote no counters on gpu-[1-2]" in blind.stdout

    first.machine.set_port("mlx5_0", 100)
    (finding,) = wait_for(lambda: one.json("/api/v1/status")["findings"], "a finding")
    assert "It touched job team/train-0." in finding["evidence"]
    first.machine.set_port("mlx5_0", 400)
    wait_for(lambda: not one.samples("nccl_finding"), "the finding to clear")
    assert [each["jobs"] for each in one.json("/api/v1/history")["events"]] == [
        ["team/train-0"]
    ] * 2

    for node in nodes:
        node.kubelet.set_pods()
    wait_for(lambda: not holders(one) and not holders(two), "the pods to end")
    assert one.stop() == 0
    one.start()
    done = job(two, "team/train", "--format=json")
    report = json.loads(done.stdout)
    assert (done.returncode, list(report["nodes"]), report["suspects"]) == (
        1,
        ["gpu-1", "gpu-2"],
        [],
    )
    assert [(each["node"], each["reason"]) for each in report["findings"]] == [
        ("gpu-1", "port_rate_low")
    ]
    text = job(two, "team/train").stdout
    assert text.startswith("Job team/train has ended: 1 finding.")

    unknown, typo = job(one, "4711"), job(one, "train")
    assert (unknown.returncode, unknown.stdout.split("\n")[0]) == (3, "Job 4711 is not known.")
    assert typo.returncode == 2
    assert "NAMESPACE/NAME" in typo.stderr
