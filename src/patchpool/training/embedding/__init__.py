"""Describing images by at most 256 numbers, for `transform`, `embed` and the labelling page."""
