"""Runs the checks."""

from nccl_exporter.checks.table import run_checks
from nccl_exporter.config.schema import Config
from nccl_exporter.model.checks import CheckReport
from nccl_exporter.model.hardware import Inventory


async def check_once(config: Config, inventory: Inventory, driver: bool = True) -> CheckReport:
    """One pass with no history. NVML is opened only if `driver` is set."""
    return CheckReport(run_checks(config.health.sysfs))
