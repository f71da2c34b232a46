"""Logs, traces and metrics, and the endpoints that serve health and metrics."""
