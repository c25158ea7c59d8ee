"""The presets, and the tuned constants. Sizes that only bound time or memory stay by their code."""

from dataclasses import dataclass, replace
from typing import NamedTuple


@dataclass(frozen=True)
class Preset:
    """What a preset may spend."""

    responses: float  # For each image. This sets the speed of prediction.
    atoms: int
    entries: int  # Of a covariance, in each region.
    features: int
    prototypes: int
    side: int  # The working size, unless the images are smaller or a larger one clearly pays.
    growth_gain: float  # The share of the loss that doubling the size must save.
    panel_images: int  # That blocks are weighed on.
    prototype_axes: int = 96
    few_factor: int = 1  # How many times the atoms FEW_IMAGES get, if they are in orbits of eight.

    def suited(self, images: int, values: int, outputs: int, turned: bool) -> "Preset":
        """Scale the budget to a set of so many `images`, each of so many `values`.

        A small set and tiny images get less, since they cannot use it all. So do very many
        `outputs`, so that the head stops growing. The exception is FEW_IMAGES with `turned` atoms,
        which get more: they gain from more patterns, and each pattern then takes eight atoms.
        """
        features = min(max(FEATURES_PER_IMAGE * images, self.features // 2), self.features)
        features = min(features, self.features * MANY_OUTPUTS // outputs)
        size = min(values / TINY_IMAGE, 1)
        share = size * (self.few_factor if turned and images <= FEW_IMAGES else 1)
        return replace(
            self,
            responses=self.responses * max(share, 1),
            atoms=round(self.atoms * share),
            entries=round(self.entries * share),
            features=round(features * share),
            prototype_axes=round(self.prototype_axes * size**0.5),
        )


class Floors(NamedTuple):
    """What is added to variances so that normalising and whitening amplify no noise."""

    variance: float  # Of a patch, on a 0–255 scale.
    eigenvalue: float  # Of the normalised patches' covariance.


# Chosen on validation images of the suite and of CIFAR-10, within the goals for speed and size.
PRESETS = {
    "fast": Preset(0.3e6, 160, 500, 6500, 512, 64, 1, 800),
    "auto": Preset(1.26e6, 256, 700, 20_000, 1024, 128, 0.2, 1200, few_factor=2),
    "accurate": Preset(4e6, 768, 8000, 96_000, 2048, 128, 0.05, 2048, prototype_axes=128),
}
FEATURES_PER_IMAGE, MANY_OUTPUTS = 10, 250
TINY_IMAGE = 256  # Pixels times bands.

# Second-order pooling and selection: chosen on validation images of the suite.
# Each level's share of the atoms, by the number of levels. A level costs a quarter of the last.
LEVEL_SHARES = ((1,), (0.6, 0.4), (0.36, 0.36, 0.28), (0.1875, 0.375, 0.25, 0.1875))
SMALLEST_LEVEL = 12  # Pixels on the shorter side.
BLOCKS_ACROSS = 12  # A covariance's blocks are as large as leaves this many along a side.
AXIS_WHITENING = 0.5  # 0 leaves the principal axes as they are, and 1 makes them all alike.
ENTRY_WHITENING = 0.3  # The same for the entries of a covariance.
MOST_BANDS = 16
# Each block's weight before the labels have a say, by its kind and regions.
PRIOR_WEIGHTS = {
    ("covariance", "whole"): 1.0,
    ("covariance", "centre"): 0.1,
    ("covariance", "quarters"): 0.1,
    ("mean", "whole"): 0.2,
    ("max", "whole"): 0.15,
    ("mean", "halves"): 0.05,
    ("max", "halves"): 0.05,
    ("mean", "cells"): 0.05,
}
LEVEL_FADING = 0.65  # Multiplies those weights for each halving of the image.
EVIDENCE_ROUNDS, EVIDENCE_IMAGES = 8, 100  # With this few images, the weights move half as far.
LEAST_SHARE = 0.01  # A block with less of the weight is dropped.
WHOLE_BLOCKS_SHARE = (
    0.5  # If blocks with less of the weight fit a cap, single features are grafted.
)
SAVING_TOLERANCE = (0.003, 0)  # A cheaper model may add this much error, and this share of it.
MEASURED_TOLERANCE = 0.2  # For a regressor, no such amount is more than this share of the error.
EASY_LOSS = 0.03  # Below it, fewer atoms are tried, and no larger size.
SETTLED_RATIO = 2.5  # With more times the panel's images, λ is searched for again.
DECAY = 0.5
PROTOTYPE_INPUTS = 2048
PROTOTYPE_WIDTH = 0.4  # Multiplies squared distances, whose mean between images is 2.
PROTOTYPE_TOLERANCE = (0.003, 0.015)  # The error that they may add, as judged on FEW_IMAGES.
PROTOTYPE_WEIGHT = 2.0  # Beside 1 for all the blocks together.
STEADINESS = 1.0  # The weight of changed images' differences, beside that of the images.
STEADY_IMAGES = (400, 160, 480, 480)  # Changed in light, detail, position and pose.
MOST_CHANGES = 4  # Of each kind, for one image.
STEADINESS_TOLERANCE = (0.01, 0.15)  # A change that adds more error is part of the signal.
SURE_SIGNAL = 3.5  # Standard errors by which a trial must beat guessing, not to be at chance.
FINE_GRID_SHARE = 0.15  # With this much weight on single cells, a finer grid is tried.
OWN_SIZE_GAIN = 0.3  # The share of the loss that images' own shape and size must save.
FEWEST_TO_JUDGE = 100  # With fewer images, nothing is dropped for speed, and no prototype added.
# So few images are changed in pose too, and cannot show slight harm from symmetry or prototypes.
FEW_IMAGES = 400

# Atoms, the search and the head: chosen on validation images of CIFAR-10, Fashion-MNIST, EuroSAT,
# steel and the digits.
FLOORS = Floors(10.0, 0.1)  # Those of Coates, Lee and Ng 2011.
PAPER_FLOORS = Floors(640.0, 0.04)  # The paper leaves them open.
RAW_FLOOR = 15.0  # Added to the eigenvalues of patches that are not normalised.
NORMALISED_LIMIT, RAW_LIMITS = 0.4, (0.0, 1.0)  # Standard deviations at which a code starts.
NEAR_TIE = 0.02  # A symmetry may add this share of the loss.
EVIDENCE = 10  # A change must gain the log loss of a few mistakes, over all the images.
SMOOTHING = 0.1  # The share of a softmax's target that is spread over all the classes.
LEAST_GAIN = 0.01  # Of the loss. Smaller penalties make brittler models, so they must earn it.

# Refusing a symmetry: chosen on generated arrows, among other classes.
HARM, HARM_EVIDENCE = 0.2, 2.0  # One class's rise in loss, less so many standard errors.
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
