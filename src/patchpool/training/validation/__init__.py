"""Scoring images with heads that have not seen them."""
