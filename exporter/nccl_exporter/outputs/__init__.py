"""Metrics, the HTTP API, the page and Kubernetes conditions."""
