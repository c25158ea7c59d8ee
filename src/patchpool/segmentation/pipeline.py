"""Training a segmenter from end to end: images and masks in, a model and its estimate out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.datasets import Dataset
from patchpool.datasets.copies import Known, find_copies, joined
from patchpool.datasets.legend import MaskSurvey, as_masks, survey_masks
from patchpool.datasets.legend.drawn import drawn_groups
from patchpool.errors import DataError
from patchpool.evaluation.overlap import measure_overlaps, together
from patchpool.images import Images
from patchpool.images.batches import SKIPPING_ADVICE, refuse_unreadable
from patchpool.images.objects import least_pixels
from patchpool.messages import counted, some_of
from patchpool.model.memories import remember
from patchpool.model.model import Model
from patchpool.model.outlining import Segmenter
from patchpool.model.record import TrainingRecord
from patchpool.segmentation import settings
from patchpool.segmentation.crops import Crops
from patchpool.segmentation.examples import Example, choose_shrink, read_examples
from patchpool.segmentation.holding_out import Holdout, hold_out_blocks, hold_out_images
from patchpool.segmentation.learning import Learner, count_steps
from patchpool.shards import Executor
from patchpool.tasks.regions import Segmentation
from patchpool.tasks.targets import one_each
from patchpool.training.loading import in_order, skip_or_refuse, survey_aloud
from patchpool.training.options import SegmenterOptions


@dataclass(frozen=True, eq=False)
class TrainedSegmenter:
    """A model, and the earlier one that was scored on the images `judged`."""

    model: Segmenter
    estimating_model: Segmenter
    judged: Dataset | None
    training_images: Known

    def held_out_set(self, data: Dataset) -> tuple[Dataset | None, None]:
        """Give the images that the estimate came from. They are scored again when needed."""
        return self.judged, None


def train_segmenter(
    images: Images,
    masks: Any,
    options: SegmenterOptions,
    executor: Executor,
    *,
    groups: Any = None,
    cropping: type[Crops] = Crops,
) -> TrainedSegmenter:
    """Learn from masks or strokes. What is held out is scored on the way, and then learned."""
    # A fault in these should not wait until the masks are read.
    least_pixels(options.min_area, options.pixel_size)
    if len(masks := as_masks(masks)) != len(images):
        raise DataError(
            f"There are {counted(len(images), 'image')} and {counted(len(masks), 'mask')}"
        )
    groups = drawn_groups(masks) if groups is None else groups
    groups = None if groups is None else one_each(groups, len(images), "the groups")
    data = Dataset(images, masks, groups).take(in_order(images, np.zeros(len(images))))
    with progress.recording_warnings() as warnings:
        trained = _train(data, options, executor, cropping)
    record = replace(trained.model.record, warnings=warnings)
    return replace(trained, model=replace(trained.model, record=record))


def _train(
    data: Dataset, options: SegmenterOptions, executor: Executor, cropping: type[Crops]
) -> TrainedSegmenter:
    survey = survey_masks(
        data.labels, classes=options.classes, unlabelled=options.unlabelled, executor=executor
    )
    for note in survey.notes:
        progress.note(note)
    task = Segmentation(survey.legend, options.pixel_size, options.min_area, options.split_touching)
    if not options.skip_unreadable:
        refuse_unreadable(survey.failures, SKIPPING_ADVICE)
    native = survey_aloud(data.images, options.bands, resized=False)
    shrink = choose_shrink(data.labels, survey)
    read, failures, size = read_examples(
        data.images, data.labels, survey, native, shrink, options.seed, executor
    )
    if not read:
        refuse_unreadable(failures)
    skip_or_refuse(failures := failures | survey.failures, options.skip_unreadable)
    _check_classes(survey.counts[rows := np.array(list(read), int)].sum(axis=0), task.names)
    known = together([each.known for each in read.values()])
    rng = np.random.default_rng(options.seed)
    by_image = [each.examples for each in read.values()]
    holdout = _hold_out(data, rows, by_image, known, survey, options.holdout, rng, executor.threads)

    def crops_of(examples: list[Example]) -> Crops:
        return cropping(examples, size, len(task.names), symmetry, rng)

    symmetry, pixels = options.symmetry or "right-angles", int(survey.counts[rows].sum())
    steps = count_steps(options.preset, pixels >> 2 * shrink)
    crops = crops_of(holdout.learning)
    learner = Learner(crops, len(task.names), shrink, steps, options.seed, executor.threads)
    record = TrainingRecord(
        preset=options.preset,
        seed=int(options.seed),
        images=len(rows),
        skipped=len(failures),
        native_size=[native.height, native.width],
        symmetry=symmetry,
        start_atoms=learner.encoder.atoms,
        class_images=np.count_nonzero(survey.counts[rows], axis=0).astype(float).tolist(),
    )
    learner.learn(crops, 1, lambda _: None)  # It may compile, which would spoil the time left.
    with progress.task("Learning to outline", steps - 1) as advance:
        head = learner.learn(crops, int(settings.JUDGED_AT * steps), advance)
        estimating = Model(learner.encoder, head, task, record)
        head = learner.learn(crops_of([e for own in by_image for e in own]), steps, advance)
    if holdout.blocks:  # Their bands are already chosen, and they are already shrunk.
        chosen = replace(size, band_numbers=None, source_bands=None)
        encoder = replace(learner.encoder, pixel_format=chosen, shrink=0)
        estimating = replace(estimating, encoder=encoder)
    labelled = float(pixels / survey.sizes[rows].prod(axis=1).sum())
    expected = _estimate(estimating, holdout, executor)
    record = replace(record, expected=expected and expected | {"labelled": labelled})
    model = Model(learner.encoder, head, task, record, seen=remember(None, known.fingerprints))
    return TrainedSegmenter(model, estimating, holdout.judged, known)


def _check_classes(counts: np.ndarray, names: list[str]) -> None:
    if np.count_nonzero(counts) < 2:
        raise DataError("The images that can be used show fewer than two classes")
    if missing := [name for name, count in zip(names, counts, strict=True) if not count]:
        progress.warn(
            f"No usable mask holds {some_of(missing)}, so the model will never find that."
        )


def _hold_out(
    data: Dataset,
    rows: np.ndarray,
    examples: list[list[Example]],
    known: Known,
    survey: MaskSurvey,
    share: float | None,
    rng: np.random.Generator,
    threads: int,
) -> Holdout:
    """Hold out groups, or else images with their copies, or else blocks."""
    share = settings.HELD_OUT if share is None else share
    every = [each for own in examples for each in own]
    if not share:
        return Holdout(every, None)
    data, copies = data.take(rows), find_copies(known, threads)
    sizes = survey.counts[rows], survey.sizes[rows].prod(axis=1)
    if data.groups is not None:
        grouped = replace(data, groups=joined(copies, data.groups.astype(str)))
        if (found := hold_out_images(grouped, examples, *sizes, share, rng)).judged:
            return found
        progress.warn("No whole group can be spared, so the estimate does not cover new groups.")
    found = hold_out_images(replace(data, groups=copies), examples, *sizes, share, rng)
    if not found.judged and len(set(copies.tolist())) == len(copies):
        found = hold_out_blocks(every, survey.counts.shape[1], share, rng)
    if not found.judged:
        progress.warn("There is no estimate: the labels are too few, or the images are all copies.")
    return found


def _estimate(model: Segmenter, holdout: Holdout, executor: Executor) -> dict[str, Any] | None:
    if (data := holdout.judged) is None:
        return None
    found = measure_overlaps(model, data, executor)
    refuse_unreadable(found.failures)
    metrics = model.task.metrics(data.labels, found.tallies, np.asarray(data.groups))
    for caution in model.task.cautions(metrics):
        progress.warn(caution)
    if unjudged := [name for name, own in metrics["by_class"].items() if not own["pixels"]]:
        progress.warn(
            f"The estimate does not show how well {some_of(unjudged)} can be found, since none of "
            "that was held out. Label it in more places."
        )
    return metrics | {"blocks": holdout.blocks}
