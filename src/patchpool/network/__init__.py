"""Small networks over maps of features: their layers, and the kernels that run them."""
