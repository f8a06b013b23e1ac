"""examples/job-with-plugin.yaml, as a real torch job on two of the nodes."""

from contextlib import contextmanager

import yaml

from nccl_exporter import __version__
from tests.kubernetes.device_plugin import RESOURCE
from tests.kubernetes.gpus import GPUS
from tests.kubernetes.images import REPOSITORY
from tests.support.tools import ROOT

SELECTOR = "--selector=job-name=train"
SCRIPT = """
import os, time, torch
torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
gradients = torch.zeros(2**16, device="cuda")
while True:
    torch.distributed.all_reduce(gradients)
    torch.cuda.synchronize()
    time.sleep(1)
"""


@contextmanager
def training(cluster):
    """Gives {node: pod} once they run. They run as a user who is not the daemon's."""
    service, job = yaml.safe_load_all((ROOT / "examples/job-with-plugin.yaml").read_text())
    code = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "train"}}
    spec = job["spec"]["template"]["spec"]
    spec |= {"runtimeClassName": "nvidia", "terminationGracePeriodSeconds": 1}
    spec["volumes"].append({"name": "code", "configMap": {"name": "train"}})
    [container] = spec["containers"]
    container["image"] = f"{REPOSITORY}:{__version__}"
    container["resources"]["limits"][RESOURCE] = GPUS
    container["env"].append({"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"})
    container["volumeMounts"].append({"name": "code", "mountPath": "/code"})
    cluster.apply(service, {**code, "data": {"train.py": SCRIPT}}, job)
    try:
        cluster.kubectl("wait", "job/train", "--for=jsonpath={.status.ready}=2", "--timeout=2m")
        pods = cluster.get("pods", SELECTOR)
        yield {pod["spec"]["nodeName"]: pod["metadata"]["name"] for pod in pods}
    except BaseException:
        print(cluster.kubectl("logs", SELECTOR, "--prefix", "--tail=200", "--ignore-errors"))
        raise
    finally:
        cluster.kubectl("delete", "job,service,configmap", "train", "--cascade=foreground")
