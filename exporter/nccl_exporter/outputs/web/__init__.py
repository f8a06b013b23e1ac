"""The web port: its limits, TLS, guards and routes."""
