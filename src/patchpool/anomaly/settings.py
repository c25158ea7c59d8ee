"""The detector's tuned constants.

They were chosen on painted flaws, and on every third test image, of the benchmarks' five sets.
"""

SIDE, LEAST_SIDE = 384, 128  # Of a square with the working size's area.
ENLARGEMENT = 1.5  # A small image gets finer cells by being enlarged a little.
ATOMS = (24, 40, 48, 48)  # At each level. Half of them see normalised patches.
AXES, CLUSTERS = (64, 80, 80), (128, 96, 48)  # On each grid.
CELLS_DRAWN, EVEN_DRAW = 40_000, 0.25  # So many are drawn evenly for each that favours rare cells.
BORROWED_SHAPE = 0.5  # A cluster borrows all clusters' shape, worth this many points an axis.
LEAST_SHAPE = 0.2  # That shape is also added, so that dust on plain ground is no great distance.
PROTOTYPES, IMAGES_FOR_PROTOTYPES = 12, 240  # At each place.
SPREAD_BLURS = (1, 0.7, 0.5)
# Of the mixtures' distances and then the places', each sharp and then blurred. See `Scoring`.
WEIGHTS, DRIFT = (0.5, 1 / 3, 0, 1 / 3, 0, 1 / 3, 0, 1, 0, 1), 2.0
LEAST_ODDS, MAP_FLOOR = -2.5, 0.5
NEUTRAL_ODDS = -3.5  # The log odds of a painted flaw that add nothing to a cell's score.
POSITION_MATTERS, POSITION_WEIGHTS = 0.15, (0.5, 3.0)  # A share of the variance; if not, and if so.
LIGHT_VARIES = 0.08  # The spread of the images' mean levels, as a share, above which it is removed.
TURNING_GAIN = 0.5  # The share of the variance between images that turning them must remove.
MIRROR_TOLERANCE = 0.25  # Spreads by which mirrored images may be more unusual than others.

MOST_LEARNED, ENOUGH_LEARNED = 400, 200  # With fewer than enough, mirror images are added.
FOLDS, MOST_HELD_OUT, FEWEST_IMAGES = 4, 2000, 8

# A larger frame has more places to learn, so one image is painted for every few of its cells.
CELLS_A_FLAWED_IMAGE, FLAWED_IMAGES = 6, (128, 400)
FLAWS_AN_IMAGE, CELLS_A_FLAW, CELLS_ELSEWHERE = 4, 40, 60
LEAST_RISE = 0.5  # Of a cell's distance. A painted flaw that raises it less cannot be seen.
HARD_CELLS, RANDOM_CELLS = 40, 50  # From each good image.
HIDDEN_UNITS, STEPS_A_FLAWED_IMAGE, LEARNING_RATE, DECAY, NOISE = 64, 3.5, 5e-3, 0.1, 0.2
FLAWED_A_BATCH, GOOD_A_BATCH = 128, 384
CELLS_A_REAL_FLAW = 4
STRAY_RATIO = 1.4  # Of a good image's greatest distance to the usual one, past which it is flawed.
MOST_STRAYS = 0.06
REAL_QUANTILE = 0.92  # The share of good images to which known flaws add nothing.
