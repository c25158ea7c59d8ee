"""Judging a model by images that it has not seen: metrics, intervals and thresholds."""
