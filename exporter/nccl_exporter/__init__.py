"""Measures GPU links with real NCCL traffic, and names the part that is slow."""

__version__ = "0.3.0"
