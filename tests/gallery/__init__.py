"""Real machines, rebuilt as a sysfs tree and a fake NVML from their public listings."""
