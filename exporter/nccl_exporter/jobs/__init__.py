"""What tenants' jobs show of themselves, through the profiler plugin."""
