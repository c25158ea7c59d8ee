"""Learning what good parts look like, with no flaw to learn from."""
