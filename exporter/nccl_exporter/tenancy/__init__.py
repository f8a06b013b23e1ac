"""Whether anyone is using the devices."""
