"""Frozen data that every package shares, and the tables of kinds, reasons and problems."""
