"""Passive checks, which only read and so may run beside a tenant."""
