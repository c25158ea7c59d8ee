"""Intervals, curves, calibration and thresholds: plain statistics, which every task draws on."""
