"""Fitting the linear head on a design matrix, and choosing its penalty."""
