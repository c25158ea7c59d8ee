"""The page on which a person paints strokes, and a segmenter learns from them as they are made."""
