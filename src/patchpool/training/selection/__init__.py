"""Choosing the features, and with them the atoms that stay."""
