"""From pixels to responses, cells and pooled regions."""
