"""One pass of the daemon's own checks."""

import asyncio
from collections.abc import Mapping, Sequence

from nccl_exporter.checks.runner import check_once
from nccl_exporter.config.schema import Config
from nccl_exporter.diagnosis.causes import join
from nccl_exporter.diagnosis.failed_checks import FailedChecks
from nccl_exporter.doctor.report import Printout
from nccl_exporter.model.causes import ACTIONS, action_for
from nccl_exporter.model.hardware import Inventory


def examine(
    report: Printout,
    config: Config,
    inventory: Inventory,
    paused: bool,
    standing: Sequence[Mapping[str, object]],
) -> None:
    """Lists the faults that the node's `standing` findings lack, as when the checks are off."""
    # With the checks on, those findings already have what NVML shows.
    driver = not (paused or config.watch.interval)
    checked, failed = asyncio.run(check_once(config, inventory, driver)), FailedChecks()
    report.section("Checks")
    report.fact("ports", ", ".join(nic.name for nic in checked.nics) or "none")
    report.fact("GPUs", ", ".join(gpu.name for gpu in checked.gpus) or "none")
    failed.update(checked, [device.name for device in inventory.devices], {})
    named = {(each["component"], each["device"], each["nic"]) for each in standing}
    for finding, *_ in join(config.node, config.leaf, (), failed.standing, checked, ()):
        if (finding.component, finding.device, finding.nic) not in named:
            report.problem(f"{finding.reason}: {finding.evidence}. {ACTIONS[action_for(finding)]}")
