"""The methods that patchpool is measured against. Each takes (N, H, W, 3) uint8 images."""
