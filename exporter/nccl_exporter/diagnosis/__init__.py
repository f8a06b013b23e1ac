"""Baselines and findings. Pure code that takes time as an argument."""
