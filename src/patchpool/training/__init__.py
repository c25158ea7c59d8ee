"""Recipes, the search for settings, grafting and the fitting of heads."""
