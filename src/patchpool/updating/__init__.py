"""Changing a trained model: `partial_fit` with labels, and `adapt` without."""
