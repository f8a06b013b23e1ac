"""Judges the nodes of one job, with the daemon's probes, checks and diagnosis and no daemon."""
