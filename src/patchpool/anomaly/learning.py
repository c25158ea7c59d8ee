"""Learning a detector's parts from the pixels of good images, and of any known flaws."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from patchpool import progress
from patchpool.anomaly import settings
from patchpool.anomaly.heads import fit_head, good_examples, made_examples
from patchpool.anomaly.mixtures import fit_mixture, plain_distances, position_share, principal_axes
from patchpool.features.dense import DenseEncoder
from patchpool.features.descriptors import STRIDES, describe_cells
from patchpool.features.geometry import image_levels
from patchpool.images import PixelFormat
from patchpool.model.flaw_head import INPUTS, FlawHead
from patchpool.model.mixture import Mixture
from patchpool.model.one_class import OneClassHead
from patchpool.stats.thresholds import strays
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


class Learned(NamedTuple):
    """A detector's parts, what it ignores, and the rows of good images that it took for flawed."""

    encoder: DenseEncoder
    head: OneClassHead
    symmetry: str
    position_matters: bool
    left_out: np.ndarray


@dataclass(frozen=True, eq=False)
class Learner:
    """Good images' `pixels`, in a random order, and how the work is done."""

    pixels: np.ndarray
    seed: int
    threads: int

    def _each(self, function: Callable[[Any], Any], items: Any) -> list[Any]:
        return run_in_threads(function, items, self.threads)

    def _image(self, encoder: DenseEncoder, view: _View) -> np.ndarray:
        return np.ascontiguousarray(np.flip(encoder.upright(self.pixels[view.row])[0], view.axes))

    def _sample(self, encoder: DenseEncoder) -> np.ndarray:
        return np.stack(self._each(lambda each: encoder.upright(each)[0], self.pixels[:_SAMPLED]))

    def _encoder(self, size: PixelFormat) -> DenseEncoder:
        """Decide whether to even out and turn the images, then learn the banks and axes."""
        some = size.to_working(self.pixels[:_SAMPLED])
        means = some.mean(axis=(1, 2, 3), dtype=float)
        varies = means.min() > 1 and means.std() > settings.LIGHT_VARIES * means.mean()
        brightness = _MID_GREY if varies else None
        blank = DenseEncoder(size, brightness=brightness, band_axes=learn_band_axes(some))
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
        projections = []
        for own, count in zip(zip(*described, strict=True), settings.AXES, strict=True):
            step = len(own) * len(own[0]) // _DESCRIPTORS + 1
            some = np.vstack([each[at % step :: step] for at, each in enumerate(own)])
            projections.append(principal_axes(some, count))
        return replace(blank, banks=banks, projections=tuple(projections), turns=turns)

    def _points(self, encoder: DenseEncoder, views: list[_View]) -> list[np.ndarray]:
        """Each grid's points: (views, cells, axes)."""
        points = [
            np.empty(
                (len(views), encoder.pixel_format.area // stride**2, each.axes.shape[1]),
                np.float32,
            )
            for stride, each in zip(STRIDES, encoder.projections, strict=True)
        ]

        def encode(at: int) -> None:
            for out, own in zip(
                points, encoder.points(self._image(encoder, views[at])), strict=True
            ):
                out[at] = own
            advance(1)

        with progress.task("Encoding", len(views)) as advance:
            self._each(encode, range(len(views)))
        return points

    def _mixture(
        self, encoder: DenseEncoder, points: np.ndarray, index: int, placed: bool
    ) -> Mixture:
        size = encoder.pixel_format
        grid = size.height // STRIDES[index], size.width // STRIDES[index]
        return fit_mixture(points, grid, index, settings.POSITION_WEIGHTS[placed], self.seed)

    def _mirrors(
        self, encoder: DenseEncoder, views: list[_View], coarse: np.ndarray, placed: bool
    ) -> list[str]:
        """Name the mirrors that leave images as usual as they were, to a mixture of the others."""
        count = min(len(coarse) // 4 + 1, _SAMPLED // 2)
        mixture, found = self._mixture(encoder, coarse[count:], 2, placed), []
        plain = np.array([mixture.distances(each).max() for each in coarse[:count]])
        for name, axis in _MIRRORS.items():
            mirrored = self._points(encoder, [_View(view.row, (axis,)) for view in views[:count]])[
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
        self, encoder: DenseEncoder, views: list[_View], points: list[np.ndarray], placed: bool
    ) -> OneClassHead:
        """Fit the mixtures and the first network."""
        with progress.task("Learning good cells", 1):
            mixtures = self._each(
                lambda at: self._mixture(encoder, points[at], at, placed), range(len(points))
            )
        head = OneClassHead(tuple(mixtures))

        def examples(number: int) -> tuple[np.ndarray, np.ndarray]:
            at, made = number % len(views), (_NO_CELLS, _NO_CELLS, np.empty(0, int))
            inputs = head.inputs([own[at] for own in points], encoder.map_shape[0])
            if number < settings.FLAWED_IMAGES:
                made = made_examples(
                    encoder, head, self._image(encoder, views[at]), inputs, number, self.seed
                )
            advance(1)
            return made[0], np.vstack([made[1], good_examples(inputs, made[2], number, self.seed)])

        count = max(len(views), settings.FLAWED_IMAGES)
        with progress.task("Learning made flaws", count) as advance:
            flawed, good = map(np.vstack, zip(*self._each(examples, range(count)), strict=True))
            return replace(head, networks=(fit_head(flawed, good, self.seed),))

    def _known_flaws_network(
        self,
        encoder: DenseEncoder,
        head: OneClassHead,
        flawed: np.ndarray,
        points: list[np.ndarray],
        count: int,
    ) -> FlawHead:
        """Learn known flaws' likeliest cells, against the first `count` good images."""
        rows = encoder.map_shape[0]

        def cells(pixels: np.ndarray) -> np.ndarray:
            image, found = encoder.upright(pixels)[0], []
            for shift in np.ndindex(3, 3):  # So that a flaw falls on the cells in several ways.
                padded = np.pad(image, [(3 * shift[0], 0), (3 * shift[1], 0), (0, 0)], mode="edge")
                moved = np.ascontiguousarray(padded[: len(image), : image.shape[1]])
                order = np.argsort(
                    head.cell_scores(inputs := head.inputs(encoder.points(moved), rows))
                )
                found.append(inputs[order[-settings.CELLS_A_REAL_FLAW :]])
            return np.vstack(found)

        def inputs_of(at: int) -> np.ndarray:
            return head.inputs([own[at] for own in points], rows)

        def others(at: int) -> np.ndarray:
            order = np.argsort(head.cell_scores(inputs := inputs_of(at)))
            return good_examples(inputs, order[-settings.HARD_CELLS :], at, self.seed)

        # A quarter of the good images are kept from the network. Its bias is then lowered until
        # nearly all of those have negative log odds, so that it adds nothing to their scores.
        unseen = range(count // 4 + 1)
        good = np.vstack(self._each(others, range(len(unseen), count)))
        network = fit_head(np.vstack(self._each(cells, flawed)), good, self.seed)
        peaks = self._each(lambda at: network.odds(inputs_of(at)).max(), unseen)
        lowering = np.float32(np.quantile(peaks, settings.REAL_QUANTILE))
        return replace(network, bias=network.bias - lowering)

    def learn(self, size: PixelFormat, flawed: np.ndarray) -> Learned:
        """Learn an encoder and a head, with the pixels of any `flawed` images."""
        with progress.task("Learning atoms", 1):
            encoder = self._encoder(size)
        views = [_View(row) for row in range(len(self.pixels))]
        points = self._points(encoder, views)
        if len(left_out := self._flawed(points)):
            views = [view for view in views if view.row not in left_out]
            points = [np.delete(own, left_out, axis=0) for own in points]
        count = len(views)
        placed = position_share(points[1]) > settings.POSITION_MATTERS
        mirrors = self._mirrors(encoder, views, points[2], placed)
        flips = [(_MIRRORS[name],) for name in mirrors] + [(0, 1)] * (len(mirrors) > 1)
        more = [_View(view.row, axes) for axes in flips for view in views]
        if more := more[: max(settings.ENOUGH_LEARNED - count, 0)]:
            pairs = zip(points, self._points(encoder, more), strict=True)
            points, views = list(map(np.concatenate, pairs)), views + more
        head = self._fit(encoder, views, points, placed)
        if len(flawed):
            with progress.task("Learning known flaws", 1):
                second = self._known_flaws_network(encoder, head, flawed, points, count)
            head = replace(head, networks=(*head.networks, second))
        ignored = ["any angle"] * encoder.turns + ["any light"] * bool(encoder.brightness)
        return Learned(encoder, head, ", ".join(ignored + mirrors) or "none", placed, left_out)


def _turned_much(poses: list[np.ndarray]) -> bool:
    """A flaw can tip a nearly round part's axis, so parts that lie alike already are not turned."""
    return bool(np.hypot(*np.mean([pose[0, :2] for pose in poses], axis=0)) < 0.98)
