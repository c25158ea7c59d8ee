"""From images with masks or strokes to a segmenter."""
