"""The presets, and the tuned constants. Sizes that only bound time or memory stay by their code."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Budget:
    """What a preset may spend."""

    responses: float  # For each image. This sets the speed of prediction.
    atoms: int
    features: int
    features_per_image: int
    cell_bytes: float  # For grafting. If the cells need more, the starting layout stands.
    largest_side: int
    search_images: int


BUDGETS = {
    "fast": Budget(0.5e6, 256, 4400, 8, 0, 64, 800),
    "auto": Budget(2.6e6, 1024, 16_000, 8, 2.5e9, 224, 1200),
    "accurate": Budget(10e6, 4096, 72_000, 24, 2.5e9, 256, 2000),
}

# Atoms, the search and the head: chosen on validation images of CIFAR-10, Fashion-MNIST, EuroSAT,
# steel and the digits.
NORMALISED_FLOOR, RAW_FLOOR = 0.1, 15.0  # Added to eigenvalues, so whitening amplifies no noise.
NORMALISED_LIMIT, RAW_LIMITS = 0.4, (0.0, 1.0)  # Standard deviations at which a code starts.
NEAR_TIE = 1.02  # Symmetry does the work of more images, so it wins within this ratio of losses.
EVIDENCE = 10  # A change must gain the log loss of a few mistakes, over all the images.
SMOOTHING = 0.1  # The share of a softmax's target that is spread over all the classes.
LEAST_GAIN = 0.01  # Of the loss. Smaller penalties make brittler models, so they must earn it.
LARGEST_BOOST = 10.0  # Of a rare class's weight.

# Refusing a symmetry: chosen on generated arrows, among other classes.
HARM, HARM_EVIDENCE = 0.3, 2.5  # One class's rise in loss, and that in standard errors.
FEW_OF_A_CLASS = 16  # So few images may not show that harm.

# Novelty: chosen on folds of the steel training set.
IMAGES_PER_CLUSTER, IMAGES_PER_AXIS = 60, 4
PARTIAL_WHITENING = 0.4  # Without it, brightness and contrast alone would divide the clusters.
BORROWED_SHAPE = 2.0  # A cluster borrows all clusters' shape, worth this many points a dimension.
TAIL_SHARE = 0.05  # Of the distances, whose logarithm usually grows by the slope below.
TAIL_SLOPE, TAIL_SLOPE_IMAGES = 0.2, 8

# `partial_fit`: chosen on shuffled and sorted streams of CIFAR-10's training images.
DAMPING, LEAST_FREEDOM = 3.5, 0.03  # How far a lopsided stream's steps are shortened and held back.
HIDDEN_VARIANCE = 1.5  # Assumed along directions that only absent classes would show.
CHANCE_ERRORS = 0.2  # An excess in the rate of errors that is not yet news.
REST_SHARE = 0.3  # The variance assumed off the sketch's axes, as a share of the least on them.
