"""Logging, sockets and threads, which every other package may use."""
