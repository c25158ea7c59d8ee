"""What to show and to ask about a pile, given its labels so far."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from patchpool.anomaly.mixtures import k_means
from patchpool.datasets.origins import AIDED, DRAWN, unaided
from patchpool.labelling.pile import Pile
from patchpool.labelling.proposals import Proposer, most_instructive, propose
from patchpool.stats.intervals import proportion

BATCH, RANDOM_IN_A_BATCH = 20, 2
_CLUSTERS, _CLUSTER_AXES, _CLUSTERED, _CLUSTER_SHOWN = 12, 32, 3000, 12
ENOUGH_TO_SCORE = 30  # So many drawn images are kept from the head, however few labels it has.


@dataclass(frozen=True, eq=False)
class Teacher:
    """One moment of labelling. `labels` are class numbers, or −1, and each has one of `origins`.

    `skipped` images are not asked about. Those `held_out` neither teach nor get proposals. Nor do
    images that were drawn to score the head: accepted proposals would carry their labels back in.
    """

    pile: Pile
    ready: np.ndarray
    labels: np.ndarray
    classes: int
    skipped: np.ndarray
    origins: np.ndarray
    held_out: np.ndarray

    @cached_property
    def apart(self) -> np.ndarray:
        """Which images the head must not learn from."""
        return self.held_out | (self.origins == DRAWN)

    @cached_property
    def _taught(self) -> np.ndarray:
        return self.ready & (self.labels >= 0) & ~self.apart

    @cached_property
    def _open(self) -> np.ndarray:
        return self.ready & (self.labels < 0) & ~self.skipped

    @property
    def can_spare_labels(self) -> bool:
        """Whether the next images that are drawn should score the head, rather than teach it."""
        taught = self.labels[(self.labels >= 0) & ~self.apart]
        drawn = int(np.count_nonzero(self.origins == DRAWN))
        return len(np.unique(taught)) > 1 and drawn < max(ENOUGH_TO_SCORE, len(taught))

    @cached_property
    def _best(self) -> tuple[int, Proposer | None]:
        known = np.where(self._taught, self.labels, -1)
        if len(np.unique(known[known >= 0])) < 2:
            return 0, None
        fits = [propose(own, known, self.classes) for own in self.pile.descriptions]
        # Ignoring flips and turns makes labels go further, so it stays unless clearly worse.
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
    def _unanswered(self) -> np.ndarray:
        """Which images lack a label that was given with no proposal in view, and could get one."""
        wanted = (self.labels < 0) | np.isin(self.origins, AIDED)
        wanted[list(self.pile.failures)] = False
        return wanted & ~self.skipped

    def at_random(self, count: int) -> list[int]:
        """The next images to label with no proposal in view.

        Some may have been labelled with one. To pass over those would leave a biased sample.
        """
        return self.pile.in_order(self._unanswered)[:count].tolist()

    def questions(self) -> tuple[list[int], list[int]]:
        """A batch that teaches much, and a few images drawn at random, for the estimate."""
        if not self.ready.any():
            return [], self.at_random(BATCH)
        drawn = [row for row in self.at_random(RANDOM_IN_A_BATCH) if self._open.any()]
        rows = self.pile.in_order(self._open & ~self.held_out)
        if not len(rows := rows[~np.isin(rows, drawn)]):
            return [], self.pile.in_order(self._unanswered & (self.labels < 0))[:BATCH].tolist()
        descriptions, known = self.pile.descriptions[self._best[0]], np.flatnonzero(self._taught)
        return most_instructive(descriptions, known, rows, self.proposer, BATCH - len(drawn)), drawn

    def estimate(self) -> dict[str, Any] | None:
        """Score the images that chance chose, and whose labels owe nothing to a proposal.

        Those are the ones drawn for it, and the random order as far as it has no gap.
        """
        order, chosen = self.pile.order, self.origins == DRAWN
        chosen[order[: np.argmax(np.r_[self._unanswered[order], True])]] = True
        rows = np.flatnonzero(chosen & unaided(self.origins.tolist()) & self.ready)
        if self.proposer is None or not len(rows):
            return None
        return proportion(self.proposer.probabilities[rows].argmax(axis=1) == self.labels[rows])

    def proposals(self) -> list[np.ndarray]:
        """For each class, the unlabelled images that are proposed for it, the surest first."""
        if self.proposer is None:
            return [np.empty(0, int)] * self.classes
        rows = np.flatnonzero(self._open & ~self.held_out)
        chances = self.proposer.probabilities[rows]
        order = np.argsort(-chances.max(axis=1), kind="stable")
        rows, answers = rows[order], chances.argmax(axis=1)[order]
        return [rows[answers == number] for number in range(self.classes)]

    def doubtful(self) -> np.ndarray:
        """The labelled images that the others say are of another class, the least likely first.

        Drawn images are left out, since to revise just those would flatter the estimate.
        """
        if self.proposer is None:
            return np.empty(0, int)
        chances, judged = self.proposer.probabilities, self.ready & (self.origins != DRAWN)
        rows = np.flatnonzero(judged & (self.labels >= 0) & (chances.argmax(axis=1) != self.labels))
        return rows[np.argsort(chances[rows, self.labels[rows]], kind="stable")]

    def clusters(self) -> list[tuple[list[int], float]]:
        """Groups of like images with no label: the most typical of each, and its share."""
        rows = self.pile.in_order(self._open)[:_CLUSTERED]
        if not len(rows):
            return []
        axes = min(_CLUSTER_AXES, self.pile.embeddings[0].axes.shape[1])
        points = self.pile.descriptions[0][rows, :axes]
        centres = k_means(points, min(_CLUSTERS, len(rows) // 8 + 1), np.random.default_rng(0))
        gaps = np.linalg.norm(points[:, None] - centres, axis=2)
        own, order = gaps.argmin(axis=1), gaps.min(axis=1).argsort(kind="stable")
        found = [
            (rows[order[own[order] == at]][:_CLUSTER_SHOWN].tolist(), float(np.mean(own == at)))
            for at in np.unique(own)
        ]
        return sorted(found, key=lambda pair: -pair[1])
