"""The segmenter's constants. All were chosen on images cut from the training sets."""

# The encoder and the head.
DEPTH = 4  # Halvings of the image.
ATOMS = (16, 16, 16)  # At each of the first levels.
WIDTHS = (16, 32, 32, 32, 32)  # Each level's units.
PATCH_FLOOR = 0.003  # Added to the variances of patches before they are whitened.
THICKNESS = 12  # An image is halved while its thinnest class stays so many pixels thick.
LEAST_SIDE = 256  # And while a typical image keeps this shorter side.

# A step learns from GROUPS groups of crops, each on a thread.
CROP, GROUPS, CROPS_A_GROUP = 64, 4, 2
STEPS = {"fast": 600, "auto": 2800, "accurate": 11_200}
STEPS_A_ROOT = 4  # Times the root of the labelled pixels. More would learn strokes by heart.
FEWEST_STEPS = 300
RATE, DECAY = 0.01, 0.02
BALANCE = 0.8  # A crop is centred on a pixel at a rate of its class's count to minus this power.
WEIGHTING = 0.1  # And a pixel's loss is weighted by its class's share of the crops, likewise.

RELIT = 0.5  # The share of crops that are relit. The others keep what brightness itself shows.
GAIN, TINT = 0.6, 0.05  # The most that they change, as logarithms: all bands, and each colour.

# The estimate.
HELD_OUT, MOST_HELD_OUT, MOST_HELD_OUT_PIXELS = 0.2, 100, 2**26
JUDGED_AT = 0.7  # The share of the steps after which the held-out images are scored, and join in.
AVERAGED = 0.05  # The share of the steps whose mean weights are scored.

EXAMPLE_BYTES = 2**28  # Of the pixels and labels that are held in memory.
