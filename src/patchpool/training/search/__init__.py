"""Settling what the options leave open, as a recipe."""
