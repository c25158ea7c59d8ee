"""Learning banks of atoms from patches, with no labels."""
