"""Scoring two models on the same images, and saying whether one is shown to be better."""
