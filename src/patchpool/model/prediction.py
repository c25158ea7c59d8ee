"""Running a model over any number of images, a shard at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from patchpool.errors import DataError, OptionError
from patchpool.features.simd import LANES
from patchpool.images import Images, load_pixels
from patchpool.model.model import Model
from patchpool.shards import Executor

Result = TypeVar("Result")

UNKNOWN = -1
SKIPPING_ADVICE = "To go on without, use --skip-unreadable (in Python, skip_unreadable=True)"
_LARGEST_SHARD = 128
_FEWEST_SHARDS = 16


@dataclass(frozen=True, eq=False)
class Predictions:
    """Answers for a run of images. Rows listed in `failures` mean nothing.

    `probabilities` and `decisions` are None for a regressor. A decision is a class number, or
    UNKNOWN. `novelty` above 1 marks an image that is unlike the training images.
    """

    scores: np.ndarray
    probabilities: np.ndarray | None
    decisions: np.ndarray | None
    novelty: np.ndarray
    failures: dict[int, str]

    @property
    def unfamiliar(self) -> np.ndarray:
        """Which images are unlike the training images."""
        return self.novelty > 1


def answer(
    model: Model,
    pooled: np.ndarray,
    min_confidence: float = 0,
    failures: dict[int, str] | None = None,
    with_novelty: bool = True,
) -> Predictions:
    """Predict from features (n, features)."""
    scores, probabilities, decisions = model.scores(pooled), None, None
    if model.classes is not None:
        probabilities = model.probabilities(scores)
        decisions = model.decide(probabilities)
        doubtful = probabilities.max(axis=1) < min_confidence
        if model.threshold is not None:  # The promised recall holds whatever the confidence.
            doubtful &= decisions != model.threshold.positive
        decisions[doubtful] = UNKNOWN
    novelty = np.zeros(len(pooled))
    if with_novelty and model.novelty is not None:
        novelty = model.novelty.distances(pooled, *model.affine)
    return Predictions(scores, probabilities, decisions, novelty, failures or {})


def _predict_shard(
    images: Images, model: Model, input_range: Sequence[float] | None, **options: Any
) -> Predictions:
    loaded = load_pixels(images, model.pixel_format, input_range=input_range)
    return answer(model, model.pooled(loaded.pixels), failures=loaded.failures, **options)


def map_images(
    executor: Executor,
    function: Callable[..., Result],
    images: Images,
    label: str | None = None,
    **shared: Any,
) -> Iterator[Result]:
    """Yield `function(run of images, **shared)` for successive runs, in bounded memory."""
    size = min(_LARGEST_SHARD, max(len(images) // _FEWEST_SHARDS // LANES, 1) * LANES)
    shards = [images.take(slice(start, start + size)) for start in range(0, len(images), size)]
    if len(shards) == 1:
        yield from executor.stream(function, shards, **shared)
        return
    with executor.blas():
        yield from executor.stream(function, shards, label=label, **shared)


def stream_predictions(
    model: Model,
    images: Images,
    executor: Executor,
    *,
    input_range: Sequence[float] | None = None,
    min_confidence: float = 0,
    with_novelty: bool = True,
) -> Iterator[Predictions]:
    """Yield the predictions for successive runs of `images`. Novelty not asked for is zero."""
    if not 0 <= min_confidence <= 1:
        raise OptionError(f"The least confidence must be from 0 to 1, not {min_confidence}")
    return map_images(
        executor,
        _predict_shard,
        images,
        "Predicting",
        model=model,
        input_range=input_range,
        min_confidence=min_confidence,
        with_novelty=with_novelty,
    )


def predict(model: Model, images: Images, executor: Executor, **options: Any) -> Predictions:
    """Predict all of `images`, with the options of `stream_predictions`."""
    parts = list(stream_predictions(model, images, executor, **options))
    if len(parts) == 1:
        return parts[0]
    failures, start = {}, 0
    for part in parts:
        failures.update({start + row: reason for row, reason in part.failures.items()})
        start += len(part.scores)

    def joined(name: str) -> Any:
        columns = [getattr(part, name) for part in parts]
        return None if columns[0] is None else np.concatenate(columns)

    columns = {name: joined(name) for name in ("scores", "probabilities", "decisions", "novelty")}
    return Predictions(**columns, failures=failures)


def refuse_unreadable(failures: dict[int, str], advice: str = "") -> None:
    """Raise an error that names every image that could not be read, if there are any."""
    if len(failures) == 1:
        raise DataError(f"{next(iter(failures.values()))}{advice and '. '}{advice}")
    if failures:
        heading = f"{len(failures):,} images cannot be used{advice and '. '}{advice}:"
        raise DataError("\n  ".join([heading, *failures.values()]))
