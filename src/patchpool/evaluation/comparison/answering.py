"""Running two models over the same images, which are decoded once if both take them alike."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial, singledispatch
from typing import Any, NamedTuple, cast

import numpy as np

from patchpool.datasets import Dataset
from patchpool.datasets.legend import UNLABELLED, Legend
from patchpool.errors import DataError
from patchpool.evaluation.overlap import confusion_of, read_mask, recognised
from patchpool.images import Images, PixelFormat
from patchpool.images.batches import gather, map_pixels
from patchpool.images.fingerprints import signatures, split_fingerprints, with_fingerprints
from patchpool.images.whole import load_whole
from patchpool.messages import some_of
from patchpool.model.model import Model
from patchpool.model.outlining import Segmenter, map_images, outline
from patchpool.network.layers import Maps
from patchpool.shards import Executor
from patchpool.tasks import Segmentation, Task
from patchpool.tasks.regions.metrics import tallies_of

SIDES = ("old", "new")


class Answers(NamedTuple):
    """What two models made of some images. The rows of the `failures` mean nothing.

    `scores`, `fingerprints` and `failures` have an item for each model. A segmenter's scores are
    its tallies, and `differing` then counts the labelled pixels on which the two disagree.
    """

    scores: list[np.ndarray]
    fingerprints: list[np.ndarray]
    failures: list[dict[int, str]]
    signatures: np.ndarray
    differing: np.ndarray

    def take(self, rows: np.ndarray) -> "Answers":
        """Select images that did not fail."""
        scores, hashes = ([own[rows] for own in each] for each in (self.scores, self.fingerprints))
        return Answers(scores, hashes, [{}, {}], self.signatures[rows], self.differing[rows])


def _load_alike(first: PixelFormat, second: PixelFormat) -> bool:
    """The scaling is each encoder's own business, except that it colours a frame's border."""
    own: dict[str, Any] = {"gain": second.gain, "ground_resolution": second.ground_resolution}
    return replace(first, **own, offset=first.offset if first.frame else second.offset) == second


def _measure(models: Sequence[Model], pixels: np.ndarray) -> np.ndarray:
    scores = [model.measure(pixels, detailed=False)[:, 1:] for model in models]
    return np.hstack([*scores, signatures(pixels, models[0].pixel_format)])


@singledispatch
def answers_of(task: Task, models: Sequence[Model], data: Dataset, executor: Executor) -> Answers:
    """Run the old and the new model, which both have a task of this kind."""
    alike = _load_alike(*(model.pixel_format for model in models))
    scores, hashes, failures = list[np.ndarray](), list[np.ndarray](), list[dict[int, str]]()
    for batch in [models] if alike else [[model] for model in models]:
        each = partial(with_fingerprints, partial(_measure, batch))
        runs = map_pixels(each, data.images, batch[0].pixel_format, executor, "Predicting")
        found = gather(runs, len(data.images))
        values, own = split_fingerprints(found.values)
        *parts, described = np.hsplit(values, np.cumsum([model.head.outputs for model in batch]))
        scores += parts
        hashes += [own] * len(batch)
        failures += [found.failures] * len(batch)
    return Answers(scores, hashes, failures, described.astype(np.float16), np.zeros(len(own)))


@dataclass(frozen=True, eq=False)
class Outliners:
    """Two segmenters, with the `legend` that holds all their classes, and their `numbers` in it."""

    models: Sequence[Segmenter]
    legend: Legend
    numbers: list[np.ndarray]

    @classmethod
    def of(cls, models: Sequence[Model]) -> "Outliners":
        """Match classes by name or, if they were renamed, by their values in masks."""
        legends = [cast(Segmentation, model.task).legend for model in models]
        for key in ("names", "values")[: 2 - any(each.made_up for each in legends)]:
            for legend in legends[::-1]:
                places = {item: at for at, item in enumerate(getattr(legend, key))}
                numbers = [[places.get(item, -1) for item in getattr(own, key)] for own in legends]
                if min(map(min, numbers)) >= 0:
                    return cls(models, legend, [np.array(own, np.uint8) for own in numbers])
        old, new = (some_of(each.names, 12) for each in legends)
        raise DataError(
            f"Neither segmenter has all the other's classes, so no masks suit both. The old one "
            f"has {old}, and the new one {new}"
        )

    def loaded(self, pixels: np.ndarray, image: Images) -> list[np.ndarray]:
        """Give each model's pixels of an image, from the old model's."""
        old, new = (model.pixel_format for model in self.models)
        if _load_alike(old.resized(new.height, new.width), new):
            return [pixels, pixels]
        try:
            return [pixels, load_whole(image, new).pixels[0]]
        except DataError as error:
            raise DataError(f"{error} (for the new model only)") from error

    def classes(self, loaded: list[np.ndarray], maps: Maps, mask: Any) -> list[np.ndarray]:
        """Give the true, the old and the new class of each pixel."""
        found = zip(self.models, loaded, self.numbers, strict=True)
        true = read_mask(self.legend, mask, loaded[0].shape)
        return [true, *(own[outline(model, pixels, maps).classes] for model, pixels, own in found)]

    def each(self, work: Any, data: Dataset, executor: Executor, label: str) -> Any:
        """Call `work(self, loaded, classes)` for each image, as `map_images` does."""
        alone = np.empty(len(data.images), object)
        for at in range(len(alone)):
            alone[at] = data.images.take(slice(at, at + 1))
        call = partial(_outline_both, self, work)
        return map_images(
            call, self.models[0], data.images, executor, alone, data.labels, label=label
        )


def _outline_both(
    both: Outliners, work: Any, _: Model, pixels: np.ndarray, maps: Maps, image: Images, mask: Any
) -> Any:
    loaded = both.loaded(pixels, image)
    return work(both, loaded, both.classes(loaded, maps, mask))


def _tally(both: Outliners, loaded: list[np.ndarray], classes: list[np.ndarray]) -> list[Any]:
    labelled, count = classes[0] != UNLABELLED, len(both.legend.names)
    true, old, new = (each[labelled] for each in classes)
    confusions = (confusion_of(true, found, count) for found in (old, new))
    known = [recognised(own, m.pixel_format) for own, m in zip(loaded, both.models, strict=True)]
    hashes = [each.fingerprints[0] for each in known]
    return [*map(tallies_of, confusions), *hashes, known[1].signatures[0], (old != new).sum()]


@answers_of.register
def _(task: Segmentation, models: Sequence[Model], data: Dataset, executor: Executor) -> Answers:
    rows, failures = list[Any](), dict[int, str]()
    for _, results, failed in Outliners.of(models).each(_tally, data, executor, "Predicting"):
        failures |= {len(rows) + at: why for at, why in failed.items()}
        rows += results
    filler = next(filter(None, rows), [0] * 6)
    old, new, *hashes, described, differing = map(
        np.array, zip(*(row or filler for row in rows), strict=True)
    )
    return Answers([old, new], hashes, [failures, failures], described, differing)
