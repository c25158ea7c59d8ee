"""What to show and to ask about a pile, given its labels so far."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from patchpool.anomaly.mixtures import k_means
from patchpool.evaluation.metrics import proportion
from patchpool.labelling.pile import Pile
from patchpool.labelling.proposals import Proposer, most_instructive, propose

BATCH, RANDOM_IN_A_BATCH = 20, 2
_CLUSTERS, _CLUSTER_AXES, _CLUSTERED, _CLUSTER_SHOWN = 12, 32, 3000, 14


@dataclass(frozen=True, eq=False)
class Teacher:
    """One moment of labelling. `labels` are class numbers, or −1. `skipped` are not asked about."""

    pile: Pile
    ready: np.ndarray
    labels: np.ndarray
    classes: int
    skipped: np.ndarray

    @cached_property
    def _best(self) -> tuple[int, Proposer | None]:
        known = np.where(self.ready, self.labels, -1)
        if len(np.unique(known[known >= 0])) < 2:
            return 0, None
        fits = [propose(own, known, self.classes) for own in self.pile.descriptions]
        # Ignoring flips and turns makes labels go further, so it is kept unless it is clearly
        # worse.
        plain = int(fits[1].loss < fits[0].loss * (0.9 - 1 / np.sqrt(np.count_nonzero(known >= 0))))
        return plain, fits[plain]

    @property
    def proposer(self) -> Proposer | None:
        """The head, once two classes have labels."""
        return self._best[1]

    def heat(self, pixels: np.ndarray, number: int) -> np.ndarray:
        """Map the evidence for a class in one loaded image."""
        assert self.proposer is not None
        return self.pile.embeddings[self._best[0]].heat(pixels, self.proposer.weights[:, number])

    @cached_property
    def _passed_over(self) -> np.ndarray:
        return self.skipped | np.isin(np.arange(len(self.labels)), list(self.pile.failures))

    def at_random(self, count: int) -> list[int]:
        """The next images in the pile's random order that have no label."""
        return self.pile.order[((self.labels < 0) & ~self._passed_over)[self.pile.order]][
            :count
        ].tolist()

    def questions(self) -> list[int]:
        """A batch that teaches much. A few are drawn at random, for the estimate."""
        drawn = self.at_random(RANDOM_IN_A_BATCH)
        is_open = self.ready & (self.labels < 0) & ~self.skipped
        is_open[drawn] = False
        if not is_open.any():
            return self.at_random(BATCH)
        known = np.r_[drawn, np.flatnonzero(self.ready & (self.labels >= 0))].astype(int)
        descriptions, rows = (
            self.pile.descriptions[self._best[0]],
            self.pile.order[is_open[self.pile.order]],
        )
        return (
            most_instructive(descriptions, known, rows, self.proposer, BATCH - len(drawn)) + drawn
        )

    def estimate(self) -> dict[str, Any] | None:
        """Score the images that chance chose: the random order, as far as it is all labelled."""
        order = self.pile.order[~self._passed_over[self.pile.order]]
        rows = order[: np.argmin(np.r_[self.ready[order] & (self.labels[order] >= 0), False])]
        if self.proposer is None or not len(rows):
            return None
        return proportion(self.proposer.probabilities[rows].argmax(axis=1) == self.labels[rows])

    def proposals(self, number: int) -> np.ndarray:
        """The unlabelled images that are proposed for a class, the surest first."""
        if self.proposer is None:
            return np.empty(0, int)
        chances = self.proposer.probabilities
        rows = np.flatnonzero(self.ready & (self.labels < 0) & (chances.argmax(axis=1) == number))
        return rows[np.argsort(-chances[rows, number], kind="stable")]

    def doubtful(self) -> np.ndarray:
        """The labelled images that the others say are of another class, the least likely first."""
        if self.proposer is None:
            return np.empty(0, int)
        chances = self.proposer.probabilities
        rows = np.flatnonzero(
            self.ready & (self.labels >= 0) & (chances.argmax(axis=1) != self.labels)
        )
        return rows[np.argsort(chances[rows, self.labels[rows]], kind="stable")]

    def clusters(self) -> list[tuple[list[int], float]]:
        """Groups of like images with no label: the most typical of each, and its share."""
        rows = self.pile.order[(self.ready & (self.labels < 0) & ~self.skipped)[self.pile.order]][
            :_CLUSTERED
        ]
        if not len(rows):
            return []
        points = self.pile.descriptions[0][
            rows, : min(_CLUSTER_AXES, self.pile.embeddings[0].axes.shape[1])
        ]
        centres = k_means(points, min(_CLUSTERS, len(rows) // 8 + 1), np.random.default_rng(0))
        gaps = np.linalg.norm(points[:, None] - centres, axis=2)
        own, order = gaps.argmin(axis=1), gaps.min(axis=1).argsort(kind="stable")
        found = [
            (rows[order[own[order] == at]][:_CLUSTER_SHOWN].tolist(), float(np.mean(own == at)))
            for at in np.unique(own)
        ]
        return sorted(found, key=lambda pair: -pair[1])
