"""Checking labels, and making them: `review`, and the page that `label` serves."""
