"""Splitting a score into what each feature, and each pixel, added to it."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import NamedTuple

import numpy as np

from patchpool.errors import DataError, OptionError
from patchpool.features.extractor import KINDS, Extractor, Features
from patchpool.images import Images, load_pixels
from patchpool.images.batches import refuse_unreadable
from patchpool.images.placement import Box, Placement, find_regions
from patchpool.model.attribution import place_contributions
from patchpool.model.covariance_attribution import place_covariances
from patchpool.model.model import Model

_BOX_BLUR, _LEAST_PEAK = 1 / 48, 0.7  # Of the side, and of the highest peak.
_KIND_NAMES = {number: name for name, number in KINDS.items()}


class Evidence(NamedTuple):
    """What one feature added to a score.

    Attributes
    ----------
    feature : int
    contribution : float
        Positive for the class, negative against it.
    more : bool
        Whether the image has more of the atom than the average training image, or less.
    bank, atom, sign : int
        The atom is `extractor.banks[bank].atoms[atom]`; with sign 1, its negative.
    kind : "max", "mean" or "covariance"
        A covariance's entry says how two mixtures of atoms occur together. Its `atom` is the one
        that weighs most in them.
    box : (top, left, bottom, right)
        The region, in cells, ends excluded.
    """

    feature: int
    contribution: float
    more: bool
    bank: int
    atom: int
    sign: int
    kind: str
    box: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Explanation:
    """One score of one image: `heat.sum() + constant == score`, up to rounding.

    Attributes
    ----------
    output : int
        The class number, or the regressor's column.
    heat : (H, W) float64
        Each pixel's share of the contributions, at the model's working size.
    constant : float
        The score of an image whose features all have their training means.
    score : float
        Before calibration.
    contributions : (features,) float64
        Each feature's weight times its difference from its training mean. The weight
        includes the feature's share of what any prototypes added.
    differences : (features,) float64
        Those differences.
    placement : Placement
        Where the working image lies in the image that was given.
    """

    output: int
    heat: np.ndarray
    constant: float
    score: float
    contributions: np.ndarray
    differences: np.ndarray
    extractor: Extractor
    features: Features
    placement: Placement

    def __repr__(self) -> str:
        return (
            f"Explanation(output={self.output}, score={self.score:.4g}, "
            f"constant={self.constant:.4g}, heat of shape {self.heat.shape})"
        )

    @property
    def boxes(self) -> list[Box]:
        """Boxes round the strongest evidence for the class, in the image's own pixels."""
        from scipy.ndimage import gaussian_filter

        smooth = gaussian_filter(self.heat, self.heat.size**0.5 * _BOX_BLUR)
        peak = smooth.max()
        return find_regions(smooth, 0, peak * _LEAST_PEAK, self.placement) if peak > 0 else []

    def top(self, count: int = 10) -> list[Evidence]:
        """List the features that moved the score most, either way, the largest first."""
        order = np.argsort(-np.abs(self.contributions), kind="stable")[: max(count, 0)]
        return [self.evidence(feature) for feature in order]

    def evidence(self, feature: int) -> Evidence:
        """Describe one feature's part."""
        extractor, own = self.extractor, self.features.take(np.array([feature]))
        orbit, sign = divmod(int(extractor.by_atom(own, np.ones(1)).argmax()), 2)
        return Evidence(
            int(feature),
            float(self.contributions[feature]),
            bool(self.differences[feature] > 0),
            *extractor.locate(orbit),
            sign,
            _KIND_NAMES[extractor.sources.kind[own.sources[0]]],
            tuple(self.features.boxes[feature].tolist()),
        )


def explain_image(model: Model, images: Images, output: int | None = None) -> Explanation:
    """Load the first of `images`, and `explain` it."""
    loaded = load_pixels(images, model.pixel_format)
    refuse_unreadable(loaded.failures)
    placement = Placement.of(model.pixel_format, *loaded.sizes[0].tolist())
    return replace(explain(model, loaded.pixels[0], output), placement=placement)


def explain(
    model: Model, pixels: np.ndarray, output: int | None = None, only: np.ndarray | None = None
) -> Explanation:
    """Explain one score of one image.

    Parameters
    ----------
    model : Model
    pixels : (H, W, bands) array
        As `load_pixels` gives them.
    output : int, optional
        A class number or a regressor's column. By default the model's answer, or the first column.
    only : (features,) bool, optional
        Give the heat and the contributions of these features alone.
    """
    size, outputs = model.pixel_format, model.head.outputs
    if pixels.shape != (shape := (size.height, size.width, size.bands)):
        raise DataError(f"The model takes pixels of shape {shape}, not {pixels.shape}")
    if output is not None and not (isinstance(output, Integral) and 0 <= output < outputs):
        raise OptionError(f"output must be a whole number from 0 to {outputs - 1}, not {output!r}")
    pooled = model.encoder(pixels[None])
    scores = model.head.scores(pooled)
    output = int(model.task.explained(scores)[0] if output is None else output)
    head, values = model.head, pooled[0].astype(np.float64)
    weights, means = head.folded[0][:, output].copy(), head.norm.moving_mean
    constant = float(head.scores(means[None])[0, output])
    if (units := head.prototypes) is not None:
        start, end = units.points(np.array([means, values]), *head.affine)
        weights[units.inputs] += units.secant(start, end, output) * head.affine[0][units.inputs]
    if only is not None:
        weights *= only
    differences = values - means
    contributions, parts = weights * differences, (model.encoder.extractor, model.encoder.features)
    is_max = model.encoder.extractor.sources.kind[model.encoder.features.sources] == KINDS["max"]
    located, working = weights * _located(values, means, is_max), size.to_working(pixels[None])
    levels = model.encoder.extractor.levels(working)
    heat = place_contributions(*parts, levels, located, contributions - located)
    heat += place_covariances(*parts, working, levels, weights, means)
    score = float(scores[0, output])
    placement = Placement(shape[:2], Box(0, 0, size.width, size.height))
    return Explanation(output, heat, constant, score, contributions, differences, *parts, placement)


def _located(values: np.ndarray, means: np.ndarray, is_max: np.ndarray) -> np.ndarray:
    """The part of each feature's difference from its mean that belongs to its responses.

    A maximum above its training mean has a patch to point at. One below has none: its evidence is
    that the whole region lacks the atom. A mean feature is f = √(mean response), so with training
    mean μ, f − μ = (mean response − μ²) / (f + μ): each patch adds its response less the usual.
    """
    rooted = np.square(values) / np.maximum(values + np.abs(means), np.finfo(np.float32).tiny)
    return np.where(is_max, np.maximum(values - means, 0), rooted)
