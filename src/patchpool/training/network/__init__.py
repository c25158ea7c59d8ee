"""Training small networks, for the detector and the segmenter alike."""
