"""Anomaly detection: good or flawed, and where, from good examples."""

from patchpool.tasks.anomalies.task import Detection

__all__ = ["Detection"]
