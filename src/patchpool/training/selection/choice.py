"""What selection hands on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from patchpool.features.extractor import Extractor, Features
from patchpool.model.head import Head
from patchpool.shards import Shards
from patchpool.training.head.fitter import PLAIN, Prior
from patchpool.training.head.prototypes import PrototypeFeatures
from patchpool.training.search.recipes import Layout

Point = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Choice:
    """Features, and a `head` whose weights and penalty a fit can start from.

    `cells` are the extractor's, if they are stored, and `pooled` is the design matrix, if selection
    encoded every image. Any `prototypes` follow the features, there and in the `prior`. `history`
    has a point for each round of selection. If `settled`, the penalty needs no search. If
    `grafted`, the labels chose single features or atoms. Given a mask of the images,
    `factors_without` gives what the prior's blocks would be scaled by without those labels.
    """

    extractor: Extractor
    features: Features
    head: Head
    cells: Shards | None = None
    pooled: np.ndarray | None = None
    prior: Prior = PLAIN
    prototypes: PrototypeFeatures | None = None
    layout: Layout = ()
    history: tuple[Point, ...] = ()
    settled: bool = False
    grafted: bool = False
    factors_without: Callable[[np.ndarray], np.ndarray] | None = None


def history_point(extractor: Extractor, features: Features, accuracy: float | None) -> Point:
    """Record the size of a model, and its accuracy if that is known."""
    atoms = int(extractor.orbit_sizes[extractor.used_orbits(features)].sum())
    point = {"features": len(features), "atoms": atoms}
    return point if accuracy is None else point | {"accuracy": round(accuracy, 4)}
