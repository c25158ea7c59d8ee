"""Learning what the training images are like, so that others can be marked."""
