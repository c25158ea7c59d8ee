"""Grafting: add the features with the steepest gradients, refit the head, and repeat."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from patchpool.features.extractor import NO_FEATURES, Features
from patchpool.model.head import Head
from patchpool.training.head.design_matrix import DesignMatrix
from patchpool.training.head.primal import PrimalFitter
from patchpool.training.selection.candidates import Candidates

_SHORTLIST_FACTOR = 8
_LONGEST_SHORTLIST = 3072  # Its Gram matrix costs the square of this.
_GRAM_IMAGES = 1536
_SKETCH_OUTPUTS = 16


@dataclass(frozen=True)
class Schedule:
    """How far grafting goes, and in what steps.

    A round adds `growth` times the features so far, and at least `least_batch`. A candidate on
    an orbit that is not yet in use has its score multiplied by 1 − `decay`.
    """

    features: int
    atoms: int
    decay: float
    penalty: float
    growth: float = 0.4  # Smaller steps are slower, and follow the training set's noise more.
    least_batch: int = 8
    refit_steps: int = 6

    def work(self, features: int) -> float:
        """Roughly how long it takes to reach `features`: a scan a round, and the growing refits."""
        return np.log1p(features * self.growth / self.least_batch) + features / 3000


@dataclass(frozen=True, eq=False)
class Stage:
    """The model after a round. Its `design` is valid until the next round starts."""

    features: Features
    atoms: int
    head: Head
    design: DesignMatrix


class _Orbits:
    """Which orbits are in use, and so what each candidate's score is multiplied by."""

    def __init__(self, sizes: np.ndarray, schedule: Schedule) -> None:
        # A last place, always in use, stands for the covariances' entries, whose orbit is −1.
        self._sizes, self._schedule = np.r_[sizes, 0], schedule
        self.used = np.r_[np.zeros(len(sizes), bool), True]

    @property
    def atoms(self) -> int:
        return int(self._sizes[self.used].sum())

    def factors(self) -> np.ndarray:
        fits = self._sizes <= self._schedule.atoms - self.atoms
        return np.where(self.used, 1, fits * (1 - self._schedule.decay)).astype(np.float32)


def _pick(
    gradients: np.ndarray,
    sample: np.ndarray,
    own_orbits: np.ndarray,
    orbits: _Orbits,
    count: int,
    ridge: float,
) -> list[int]:
    """Pick from a shortlist one at a time, as if the head were refitted to each pick.

    A step of pivoted Cholesky takes from every gradient what the last pick explains, which keeps
    a batch from filling with near copies of one feature.
    """
    gram = sample @ sample.T / np.float32(max(sample.shape[1], 1))
    gradients = np.ascontiguousarray(gradients.T)
    factor = np.empty((count, len(gram)), np.float32)
    factors, picks = orbits.factors()[own_orbits], list[int]()
    while len(picks) < count:
        scores = np.square(gradients).sum(axis=0) * factors
        best, done = int(scores.argmax()), len(picks)
        if scores[best] <= 0:
            break
        column = gram[best] - factor[:done, best] @ factor[:done]
        pivot = np.float32(np.sqrt(max(column[best], 0) + ridge))
        factor[done] = column / pivot
        gradients -= np.outer(gradients[:, best] / pivot, factor[done])
        picks.append(best)
        if not orbits.used[own_orbits[best]]:
            orbits.used[own_orbits[best]] = True
            factors = orbits.factors()[own_orbits]
        factors[picks] = 0
    return picks


def _choose(
    candidates: Candidates,
    gradients: np.ndarray,
    chosen: np.ndarray,
    orbits: _Orbits,
    count: int,
    ridge: float,
) -> np.ndarray:
    """Add up to `count` candidates to `chosen`."""
    steepness = np.square(gradients).sum(axis=1)
    goal = len(chosen) + count
    while len(chosen) < goal:
        steepness[chosen] = 0
        scores = steepness * orbits.factors()[candidates.orbits]
        wanted = goal - len(chosen)
        ranked = np.argsort(-scores, kind="stable")[: _SHORTLIST_FACTOR * wanted]
        ranked = ranked[scores[ranked] > 0]
        if len(ranked) == 0:
            break
        # Long lists are cut by orbit, since a feature's near copies are mostly on its own.
        parts = -(-len(ranked) // _LONGEST_SHORTLIST)
        by_orbit = ranked[np.argsort(candidates.orbits[ranked], kind="stable")]
        for part, shortlist in enumerate(np.array_split(by_orbit, parts)):
            share = wanted * (part + 1) // parts - wanted * part // parts
            sample = candidates.sample(shortlist, _GRAM_IMAGES)
            own_orbits = candidates.orbits[shortlist]
            picks = _pick(gradients[shortlist], sample, own_orbits, orbits, share, ridge)
            chosen = np.append(chosen, shortlist[picks])
        if goal - len(chosen) == wanted:
            break
    return chosen


def graft(
    candidates: Candidates,
    schedule: Schedule,
    features: Features = NO_FEATURES,
    head: Head | None = None,
) -> Iterator[Stage]:
    """Grow a model from `features` and their `head`, yielding it after each round."""
    problem = candidates.problem
    chosen, head = candidates.numbers(features), head or problem.blank_head(schedule.penalty)
    orbits = _Orbits(candidates.extractor.orbit_sizes, schedule)
    orbits.used[candidates.orbits[chosen]] = True
    design, rng = candidates.design(chosen), np.random.default_rng(0)
    while len(chosen) < schedule.features:
        sketch = None
        if problem.outputs > _SKETCH_OUTPUTS:
            # A random projection keeps the gradients' lengths roughly, at a cost that does not
            # grow with the classes.
            sketch = np.linalg.qr(rng.normal(size=(problem.outputs, _SKETCH_OUTPUTS)))[0].T
        gradients = candidates.gradients(design, head, sketch)
        count = max(schedule.least_batch, round(schedule.growth * len(chosen)))
        count = min(count, schedule.features - len(chosen))
        ridge = schedule.penalty / max(head.curvature, 1e-4) + 1e-3
        grown = _choose(candidates, gradients, chosen, orbits, count, ridge)
        if len(grown) == len(chosen):
            return
        design.shards.release()
        chosen, design = grown, candidates.design(grown)
        fitter = PrimalFitter.on(design, problem, candidates.norm(chosen), candidates.prior(chosen))
        head = fitter.fit(problem, schedule.penalty, head, schedule.refit_steps)
        yield Stage(candidates.offered.take(chosen), orbits.atoms, head, design)
