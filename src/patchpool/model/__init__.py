"""The fitted arrays and what can be done with them. Nothing here imports scikit-learn."""
