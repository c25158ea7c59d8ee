"""Learning a detector's parts from the pixels of good images, and of any known flaws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from patchpool import progress
from patchpool.anomaly import settings
from patchpool.anomaly.heads import fit_head, good_examples, made_examples
from patchpool.anomaly.mixtures import fit_mixture, plain_distances, position_share, principal_axes
from patchpool.evaluation.limits import strays
from patchpool.features.descriptors import STRIDES, describe_cells
from patchpool.features.geometry import image_levels
from patchpool.model.detector import Detector
from patchpool.model.flaw_head import INPUTS, FlawHead
from patchpool.model.mixture import Mixture
from patchpool.threads import run_in_threads
from patchpool.training.atoms.axes import learn_band_axes
from patchpool.training.atoms.learning import BankPlan, DictionaryPlan

_MID_GREY = 128.0
_SAMPLED, _DESCRIPTORS = 32, 20_000
_NO_CELLS = np.empty((0, INPUTS), np.float32)
_MIRRORS = {"mirror": 1, "upside down": 0}


class _View(NamedTuple):
    """A learning image, mirrored along some axes."""

    row: int
    axes: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class Learner:
    """Good images' `pixels`, in a random order, and how the work is done."""

    pixels: np.ndarray
    seed: int
    threads: int

    def _each(self, function: Callable[[Any], Any], items: Any) -> list[Any]:
        return run_in_threads(function, items, self.threads)

    def _image(self, detector: Detector, view: _View) -> np.ndarray:
        return np.ascontiguousarray(np.flip(detector.upright(self.pixels[view.row])[0], view.axes))

    def _sample(self, detector: Detector) -> np.ndarray:
        return np.stack(self._each(lambda each: detector.upright(each)[0], self.pixels[:_SAMPLED]))

    def _with_atoms(self, blank: Detector) -> Detector:
        """Decide whether to level and turn the images, then learn the banks and axes."""
        some = blank.pixel_format.to_working(self.pixels[:_SAMPLED])
        levels = some.mean(axis=(1, 2, 3), dtype=float)
        varies = levels.min() > 1 and levels.std() > settings.LIGHT_VARIES * levels.mean()
        blank = replace(blank, level=_MID_GREY if varies else None, band_axes=learn_band_axes(some))
        turning = replace(blank, turns=True)
        samples = [self._sample(each) for each in (blank, turning)]
        before, after = (image_levels(each, None, 3)[-1].var(axis=0).mean() for each in samples)
        turns = bool(
            after < (1 - settings.TURNING_GAIN) * before
            and _turned_much(
                self._each(lambda each: turning.upright(each)[1], self.pixels[:_SAMPLED])
            )
        )
        plans = (
            BankPlan(count // 2, kind, level)
            for level, count in enumerate(settings.ATOMS)
            for kind in (True, False)
        )
        plan = DictionaryPlan(
            tuple(plans), "none", fewest_patches=12_000, with_blocks=False, reduces_bands=False
        )
        banks = plan.learn(samples[turns], self.seed, self.threads).banks
        described = self._each(lambda image: describe_cells(banks, image), samples[turns])
        mixtures = []
        for own, count in zip(zip(*described, strict=True), settings.AXES, strict=True):
            step = len(own) * len(own[0]) // _DESCRIPTORS + 1
            mean, axes = principal_axes(
                np.vstack([each[at % step :: step] for at, each in enumerate(own)]), count
            )
            mixtures.append(Mixture(mean, axes, *[np.empty(0)] * 5))
        return replace(blank, banks=banks, mixtures=tuple(mixtures), turns=turns)

    def _points(self, detector: Detector, views: list[_View]) -> list[np.ndarray]:
        """Each grid's points: (views, cells, axes)."""
        points = [
            np.empty(
                (len(views), detector.pixel_format.area // stride**2, each.axes.shape[1]),
                np.float32,
            )
            for stride, each in zip(STRIDES, detector.mixtures, strict=True)
        ]

        def encode(at: int) -> None:
            for out, own in zip(
                points, detector.points(self._image(detector, views[at])), strict=True
            ):
                out[at] = own
            advance(1)

        with progress.task("Encoding", len(views)) as advance:
            self._each(encode, range(len(views)))
        return points

    def _mixture(self, detector: Detector, points: np.ndarray, index: int, placed: bool) -> Mixture:
        size, old = detector.pixel_format, detector.mixtures[index]
        grid = size.height // STRIDES[index], size.width // STRIDES[index]
        return fit_mixture(
            points, (old.mean, old.axes), grid, index, settings.POSITION_WEIGHTS[placed], self.seed
        )

    def _mirrors(
        self, detector: Detector, views: list[_View], coarse: np.ndarray, placed: bool
    ) -> list[str]:
        """Name the mirrors that leave images as usual as they were, to a mixture of the others."""
        count = min(len(coarse) // 4 + 1, _SAMPLED // 2)
        mixture, found = self._mixture(detector, coarse[count:], 2, placed), []
        plain = np.array([mixture.distances(each).max() for each in coarse[:count]])
        for name, axis in _MIRRORS.items():
            mirrored = self._points(detector, [_View(view.row, (axis,)) for view in views[:count]])[
                2
            ]
            excess = np.array([mixture.distances(each).max() for each in mirrored]) - plain
            found += [name] * bool(np.median(excess) < settings.MIRROR_TOLERANCE)
        return found

    def _flawed(self, points: list[np.ndarray]) -> np.ndarray:
        """Find the few images with a rare cell, so that it is not learned as good."""
        excess = np.zeros(len(points[0]))
        for distances in self._each(lambda own: plain_distances(own, self.seed), points[:2]):
            excess = np.maximum(
                excess, strays(distances) * distances / (np.median(distances) + 1e-6)
            )
        worst = np.argsort(-excess, kind="stable")[: int(settings.MOST_STRAYS * len(excess)) + 1]
        return worst[excess[worst] > settings.STRAY_RATIO]

    def _fit(
        self, detector: Detector, views: list[_View], points: list[np.ndarray], placed: bool
    ) -> Detector:
        """Fit the mixtures and the first head."""
        with progress.task("Learning good cells", 1):
            mixtures = self._each(
                lambda at: self._mixture(detector, points[at], at, placed), range(len(points))
            )
        detector = replace(detector, mixtures=tuple(mixtures))

        def examples(number: int) -> tuple[np.ndarray, np.ndarray]:
            at, made = number % len(views), (_NO_CELLS, _NO_CELLS, np.empty(0, int))
            inputs = detector.inputs([own[at] for own in points])
            if number < settings.FLAWED_IMAGES:
                made = made_examples(
                    detector, self._image(detector, views[at]), inputs, number, self.seed
                )
            advance(1)
            return made[0], np.vstack([made[1], good_examples(inputs, made[2], number, self.seed)])

        count = max(len(views), settings.FLAWED_IMAGES)
        with progress.task("Learning made flaws", count) as advance:
            flawed, good = map(np.vstack, zip(*self._each(examples, range(count)), strict=True))
            head = fit_head(flawed, good, self.seed)
        return replace(detector, heads=(head,))

    def _real_head(
        self, detector: Detector, flawed: np.ndarray, points: list[np.ndarray], count: int
    ) -> FlawHead:
        """Learn known flaws' likeliest cells, against the first `count` good images."""

        def cells(pixels: np.ndarray) -> np.ndarray:
            image, found = detector.upright(pixels)[0], []
            for shift in np.ndindex(3, 3):  # So that a flaw falls on the cells in several ways.
                padded = np.pad(image, [(3 * shift[0], 0), (3 * shift[1], 0), (0, 0)], mode="edge")
                inputs = detector.inputs(
                    detector.points(np.ascontiguousarray(padded[: len(image), : image.shape[1]]))
                )
                found.append(
                    inputs[np.argsort(detector.cell_scores(inputs))[-settings.CELLS_A_REAL_FLAW :]]
                )
            return np.vstack(found)

        def inputs_of(at: int) -> np.ndarray:
            return detector.inputs([own[at] for own in points])

        def others(at: int) -> np.ndarray:
            worst = np.argsort(detector.cell_scores(inputs := inputs_of(at)))[
                -settings.HARD_CELLS :
            ]
            return good_examples(inputs, worst, at, self.seed)

        # Good images that it has not seen show from what odds on it may add to a score.
        unseen = range(count // 4 + 1)
        good = np.vstack(self._each(others, range(len(unseen), count)))
        head = fit_head(np.vstack(self._each(cells, flawed)), good, self.seed)
        peaks = self._each(lambda at: head.odds(inputs_of(at)).max(), unseen)
        return replace(
            head, bias=head.bias - np.float32(np.quantile(peaks, settings.REAL_QUANTILE))
        )

    def learn(self, blank: Detector, flawed: np.ndarray) -> tuple[Detector, np.ndarray]:
        """Give the detector, and the rows of the good images that it left out as flawed."""
        with progress.task("Learning atoms", 1):
            detector = self._with_atoms(blank)
        views = [_View(row) for row in range(len(self.pixels))]
        points = self._points(detector, views)
        if len(left_out := self._flawed(points)):
            views = [view for view in views if view.row not in left_out]
            points = [np.delete(own, left_out, axis=0) for own in points]
        count = len(views)
        placed = position_share(points[1]) > settings.POSITION_MATTERS
        mirrors = self._mirrors(detector, views, points[2], placed)
        flips = [(_MIRRORS[name],) for name in mirrors] + [(0, 1)] * (len(mirrors) > 1)
        if more := [_View(view.row, axes) for axes in flips for view in views][
            : max(settings.ENOUGH_LEARNED - len(views), 0)
        ]:
            points = list(
                map(np.concatenate, zip(points, self._points(detector, more), strict=True))
            )
            views += more
        fitted = self._fit(detector, views, points, placed)
        if len(flawed):
            with progress.task("Learning known flaws", 1):
                fitted = replace(
                    fitted,
                    heads=(
                        *fitted.heads,
                        self._real_head(fitted, flawed, points, count),
                    ),
                )
        symmetry = (
            ", ".join(
                ["any angle"] * detector.turns + ["any light"] * bool(detector.level) + mirrors
            )
            or "none"
        )
        record = replace(blank.record, symmetry=symmetry, position_matters=placed)
        return replace(fitted, record=record), left_out


def _turned_much(poses: list[np.ndarray]) -> bool:
    """A flaw can tip a nearly round part's axis, so parts that lie alike already are not turned."""
    return bool(np.hypot(*np.mean([pose[0, :2] for pose in poses], axis=0)) < 0.98)
