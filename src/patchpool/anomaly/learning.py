"""Learning a detector's head by cross-fitting.

Each fold of the good images is measured against what the other folds show. So the networks learn
from distances like those of new images, and every image has a score from parts that never saw it.
The saved head describes all the images, and averages the folds' networks.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from patchpool import progress
from patchpool.anomaly import settings
from patchpool.anomaly.encoding import GoodImages, View, shifted
from patchpool.anomaly.heads import averaged, fit_head, good_examples, painted_examples
from patchpool.anomaly.mixtures import (
    favouring_rare,
    fit_mixture,
    fit_places,
    place_scales,
    position_share,
)
from patchpool.model.flaw_head import GRIDS_OF_DISTANCES, FlawHead
from patchpool.model.mixture import Mixture
from patchpool.model.one_class import OneClassHead, Scoring, ground_detail, out_of_view
from patchpool.model.places import PLACE_GRIDS
from patchpool.stats.thresholds import few_strays

_MIRRORS = {"mirror": 1, "upside down": 0}
_MIRRORS_TRIED = 16
# A variant with few images has not shown every way that it may lie, so it is also learned shifted.
_FEW_OF_A_VARIANT, _SHIFTS = 16, ((2, 2), (2, -2), (-2, 2), (-2, -2))
_SCORING = Scoring(
    settings.WEIGHTS, settings.DRIFT, least_odds=settings.LEAST_ODDS, floor=settings.MAP_FLOOR
)

Scales = list[dict[str, np.ndarray]]


class Learned(NamedTuple):
    """A head, what it was told and, for the good images and the known flaws, unbiased scores."""

    head: OneClassHead
    mirrors: list[str]
    position_matters: bool
    good_scores: np.ndarray
    flawed_scores: np.ndarray


def _scaled(head: OneClassHead, scales: Scales) -> OneClassHead:
    own = iter(scales)
    mixtures = tuple(replace(each, **next(own)) for each in head.mixtures)
    return replace(
        head, mixtures=mixtures, places=tuple(replace(p, **next(own)) for p in head.places)
    )


def _lowered(network: FlawHead, odds: float) -> FlawHead:
    """Measure a network's log odds from these."""
    return replace(network, bias=network.bias - np.float32(odds))


@dataclass(frozen=True, eq=False)
class _Views:
    """Views of the good images, with each grid's `points` and each view's fold."""

    images: GoodImages
    views: list[View]
    points: list[np.ndarray]
    folds: np.ndarray
    placed: bool

    @cached_property
    def drawn(self) -> list[np.ndarray]:
        """The cells that each grid's mixtures are fitted to."""
        seed = self.images.seed
        return [
            favouring_rare(own, np.random.default_rng([seed, at]))
            for at, own in enumerate(self.points)
        ]

    def of(self, at: int) -> list[np.ndarray]:
        return [own[at] for own in self.points]

    def mixture(self, among: np.ndarray, index: int) -> Mixture:
        points, drawn = self.points[index], self.drawn[index]
        own = drawn[among[drawn // points.shape[1]]]
        own = own if len(own) else np.flatnonzero(among.repeat(points.shape[1]))
        weight = settings.POSITION_WEIGHTS[self.placed]
        return fit_mixture(points, own, self.images.grid(index), index, weight, self.images.seed)

    def described(self, among: np.ndarray) -> OneClassHead:
        """Fit a head's mixtures and places to the views of a mask."""
        rows = np.random.default_rng(self.images.seed).permutation(np.flatnonzero(among))
        rows = rows[: settings.IMAGES_FOR_PROTOTYPES]
        mixtures = tuple(self.mixture(among, index) for index in range(len(self.points)))
        places = tuple(fit_places(self.points[index], rows) for index in PLACE_GRIDS)
        return OneClassHead(mixtures, places, _SCORING)

    def mirrors(self) -> list[str]:
        """Name the mirrors that leave images as usual as they were, to a mixture of the others."""
        images, index, held = self.images, len(self.points) - 1, self.folds == self.folds[0]
        mixture, rows = self.mixture(~held, index), np.flatnonzero(held)
        distances = np.array([mixture.distances(each) for each in self.points[index]])
        grids = distances.reshape(-1, *images.grid(index))
        mixture = replace(mixture, **place_scales(grids, settings.SPREAD_BLURS[index]))
        rows = np.random.default_rng(images.seed).permutation(rows)[:_MIRRORS_TRIED]

        def worst(axes: tuple[int, ...]) -> np.ndarray:
            points = images.points([View(self.views[at].row, axes) for at in rows])[index]
            return np.array([mixture.distances(each).max() for each in points])

        plain = worst(())
        excess = {name: np.median(worst((axis,)) - plain) for name, axis in _MIRRORS.items()}
        return [name for name in excess if excess[name] < settings.MIRROR_TOLERANCE]

    def augmented(self, mirrors: list[str], variants: np.ndarray) -> "_Views":
        """Add mirror images up to enough, and shifts of rare variants, each in its image's fold."""
        flips = [(_MIRRORS[name],) for name in mirrors] + [(0, 1)] * (len(mirrors) > 1)
        order = np.random.default_rng(self.images.seed).permutation(len(self.views))
        sources = np.tile(order, len(flips))[: max(settings.ENOUGH_LEARNED - len(order), 0)]
        more = [View(self.views[at].row, flips[n // len(order)]) for n, at in enumerate(sources)]
        rare = np.flatnonzero(
            (variants > 0) & (np.bincount(variants)[variants] < _FEW_OF_A_VARIANT)
        )
        more += [View(self.views[at].row, (), shift) for at in rare for shift in _SHIFTS]
        if not more:
            return self
        points = list(map(np.concatenate, zip(self.points, self.images.points(more), strict=True)))
        folds = np.r_[self.folds, self.folds[sources], self.folds[rare].repeat(len(_SHIFTS))]
        return replace(self, views=self.views + more, points=points, folds=folds)


class _CrossFit:
    """A head for each fold, which has learned from the `sound` views of the other folds."""

    def __init__(self, data: _Views, sound: np.ndarray) -> None:
        self.sound = sound
        self.data, self.each, self.seed = data, data.images.each, data.images.seed
        self.encoder, self.numbers = data.images.encoder, range(data.folds.max() + 1)
        wanted = data.points[0].shape[1] // settings.CELLS_A_FLAWED_IMAGE
        self.painted = int(np.clip(wanted, *settings.FLAWED_IMAGES))
        with progress.task("Learning good images", 1):
            data.drawn  # noqa: B018 - once, before the threads ask for it
            heads = self.each(
                lambda fold: data.described(sound & (data.folds != fold)), self.numbers
            )
            found = self.each(
                lambda at: heads[data.folds[at]].distances(data.of(at)), range(len(data.views))
            )
        self.scales, self.distances = Scales(), []
        for own, index in zip(zip(*found, strict=True), GRIDS_OF_DISTANCES, strict=True):
            grids = np.reshape(own, (-1, *data.images.grid(index)))[sound]
            self.scales.append(scale := place_scales(grids, settings.SPREAD_BLURS[index]))
            self.distances.append((np.array(own) - scale["usual"]) / scale["spread"])
        self.heads = [_scaled(head, self.scales) for head in heads]

    def unseen(self, at: int) -> tuple[OneClassHead, np.ndarray]:
        """Give the head that has not seen a view, and its evidence."""
        head, distances = self.heads[self.data.folds[at]], [own[at] for own in self.distances]
        return head, head.evidence(self.data.of(at), self.encoder.grid[0], distances)

    def scores(self, count: int) -> np.ndarray:
        """Score the first views."""
        return np.array(
            self.each(lambda at: OneClassHead.cell_scores(*self.unseen(at)).max(), range(count))
        )

    def _networks(
        self, flawed: list[tuple[int, np.ndarray]], good: list[tuple[int, np.ndarray]]
    ) -> list[FlawHead | None]:
        """Fit a network for each fold, to the other folds' examples, if they have flawed ones."""
        steps = round(settings.STEPS_A_FLAWED_IMAGE * self.painted)

        def fit(fold: int) -> FlawHead | None:
            own = [
                [rows for of, rows in each if of != fold and len(rows)] for each in (flawed, good)
            ]
            return (
                fit_head(np.vstack(own[0]), np.vstack(own[1]), steps, [self.seed, fold])
                if own[0]
                else None
            )

        return self.each(fit, self.numbers)

    def _add(self, networks: Sequence[FlawHead | None]) -> None:
        self.heads = [
            head if network is None else replace(head, networks=(*head.networks, network))
            for head, network in zip(self.heads, networks, strict=True)
        ]

    def learn_painted_flaws(self) -> FlawHead:
        """Give each fold's head its first network, and return their mean."""
        data, sound = self.data, np.flatnonzero(self.sound)
        count = max(len(sound), self.painted)
        order = np.resize(np.random.default_rng(self.seed).permutation(sound), count)

        def examples(number: int) -> tuple[tuple[int, np.ndarray], ...]:
            head, evidence = self.unseen(at := order[number])
            good = good_examples(evidence, evidence @ head.direct, number, self.seed)
            flawed = beside = good[:0]
            if number < self.painted:
                image = data.images.image(data.views[at])
                flawed, beside = painted_examples(
                    self.encoder, head, image, evidence, number, self.seed
                )
            advance(1)
            return (data.folds[at], flawed), (data.folds[at], np.vstack([good, beside]))

        with progress.task("Learning from painted flaws", count) as advance:
            flawed, good = map(list, zip(*self.each(examples, range(count)), strict=True))
            networks = [
                each and _lowered(each, settings.NEUTRAL_ODDS)
                for each in self._networks(flawed, good)
            ]
        self._add(networks)
        return averaged([each for each in networks if each])

    def learn_known_flaws(
        self, head: OneClassHead, pixels: np.ndarray, folds: np.ndarray, count: int
    ) -> tuple[FlawHead, np.ndarray]:
        """Learn flawed images' likeliest cells, against the first `count` views.

        Gives the mean of the folds' second networks, and each flawed image's score without any that
        has seen it.
        """
        encoder, rows = self.encoder, self.encoder.grid[0]
        sound = np.flatnonzero(self.sound[:count])

        def cells(at: int) -> tuple[int, np.ndarray]:
            image, found = encoder.upright(encoder.frame(pixels[at]))[0], []
            for shift in np.ndindex(3, 3):  # So that a flaw falls on the cells in several ways.
                moved = shifted(image, [3 * each for each in shift])
                order = np.argsort(
                    head.cell_scores(own := head.evidence(encoder.points(moved), rows))
                )
                found.append(own[order[-settings.CELLS_A_REAL_FLAW :]])
            return folds[at], np.vstack(found)

        def others(at: int) -> tuple[int, np.ndarray]:
            own, evidence = self.unseen(at)
            return self.data.folds[at], good_examples(
                evidence, own.cell_scores(evidence), at, self.seed
            )

        def lowered(fold: int) -> FlawHead | None:
            """Lower the bias until it adds nothing to nearly all unseen good images."""
            if (network := networks[fold]) is None:
                return None
            unseen = sound[self.data.folds[sound] == fold].tolist() or sound.tolist()
            peaks = [network.odds(self.unseen(at)[1]).max() for at in unseen]
            return _lowered(network, np.quantile(peaks, settings.REAL_QUANTILE))

        def score(at: int) -> float:
            own = replace(head, networks=head.networks + self.heads[folds[at]].networks[1:])
            return own.scores(encoder(pixels[at : at + 1]))[0, 0]

        networks = self._networks(self.each(cells, range(len(pixels))), self.each(others, sound))
        self._add(networks := self.each(lowered, self.numbers))
        return averaged([each for each in networks if each]), np.array(
            self.each(score, range(len(pixels)))
        )


def _ground_gain(images: GoodImages, rows: np.ndarray, scores: np.ndarray) -> float:
    """Give the most marked ground that good images leave out of view a typical good score."""

    def most(row: int) -> float:
        pose = images.encoder.upright(frame := images.encoder.frame(images.pixels[row]))[1]
        assert pose is not None
        detail = ground_detail(frame)
        return detail[out_of_view(pose, images.encoder.grid, detail.shape)].max(initial=0)

    found = np.array(images.each(most, rows))
    return float(max(np.median(scores), 1) / max(found[~few_strays(found)].max(), 0.02))


def learn_head(
    images: GoodImages,
    rows: np.ndarray,
    points: list[np.ndarray],
    variants: np.ndarray,
    folds: np.ndarray,
    flawed: np.ndarray,
    flawed_folds: np.ndarray,
) -> Learned:
    """Learn from some `rows` of the good images, and from the pixels of any `flawed` ones."""
    placed = position_share(points[1]) > settings.POSITION_MATTERS
    data = _Views(images, [View(row) for row in rows], points, folds, placed)
    data = data.augmented(mirrors := data.mirrors(), variants)
    fitted = _CrossFit(data, sound := np.ones(len(data.views), bool))
    network, scores = fitted.learn_painted_flaws(), fitted.scores(len(rows))
    if (far := few_strays(scores)).any():
        # They may be flawed, and would teach the scales and the networks to pass their like.
        sound = ~np.isin([view.row for view in data.views], rows[far])
        fitted = _CrossFit(data, sound)
        network, scores = fitted.learn_painted_flaws(), fitted.scores(len(rows))
    flawed_scores = np.empty(0)
    head = replace(_scaled(data.described(sound), fitted.scales), networks=(network,))
    if images.encoder.view:
        head = replace(
            head, scoring=replace(_SCORING, ground_gain=_ground_gain(images, rows, scores))
        )
    if len(flawed):
        with progress.task("Learning known flaws", 1):
            own = flawed_folds % len(fitted.numbers)
            second, flawed_scores = fitted.learn_known_flaws(head, flawed, own, len(rows))
        head, scores = replace(head, networks=(network, second)), fitted.scores(len(rows))
    return Learned(head, mirrors, placed, scores, flawed_scores)
