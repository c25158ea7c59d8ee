"""Training a detector from end to end: good images in, a detector with its threshold out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.anomaly import settings
from patchpool.anomaly.learning import Learner
from patchpool.datasets.copies import Known, find_copies, joined
from patchpool.datasets.image_set import ImageSet
from patchpool.errors import DataError, OptionError
from patchpool.evaluation.thresholding import with_threshold
from patchpool.features.descriptors import STRIDES
from patchpool.images import Images, PixelFormat
from patchpool.messages import counted, some_of
from patchpool.model.memories import remember
from patchpool.model.model import Model
from patchpool.model.record import TrainingRecord
from patchpool.shards import Arrays, Executor
from patchpool.stats.thresholds import Threshold
from patchpool.tasks.anomalies.good_names import good_classes, learned_as_flawed
from patchpool.tasks.anomalies.task import DEFAULT_FALSE_ALARMS, Detection
from patchpool.tasks.classes.targets import ClassTargets
from patchpool.tasks.targets import one_each
from patchpool.training.loading import decode, in_order
from patchpool.training.options import DetectorOptions
from patchpool.training.pipeline import Trained
from patchpool.training.splits import Split
from patchpool.training.validation.scores import Scores

_RUNS, _MOST_KNOWN_FLAWS = 20, 64
_NEIGHBOURS = 8  # Files in a row, which may well show one part or one lot.


def working_size(native: PixelFormat, longer: int | None) -> PixelFormat:
    """Keep the images' shape, as nearly as sides of whole cells allow."""
    sides = np.array([native.height, native.width])
    side = np.clip(settings.ENLARGEMENT * native.area**0.5, settings.LEAST_SIDE, settings.SIDE)
    scale = side / native.area**0.5 if longer is None else longer / sides.max()
    return native.resized(*np.rint(sides * scale / STRIDES[-1]).clip(2).astype(int) * STRIDES[-1])


def _scores(shard: Arrays, lanes: np.ndarray, model: Model) -> np.ndarray:
    pixels = shard["pixels"][lanes, ..., : model.pixel_format.bands]
    return model.measure(pixels, detailed=False)[:, 1:] if len(lanes) else np.empty((0, 1))


def _split(units: np.ndarray, good: np.ndarray, seed: int) -> tuple[np.ndarray, ...]:
    """Give the rows to learn from and those to hold out, and number the images that go together."""
    rows = np.flatnonzero(good)
    share = max(settings.HELD_OUT_SHARE, 1 - settings.MOST_LEARNED / len(rows), 3 / len(rows))
    split = Split.whole(0 * rows, units[rows], good[rows], seed)
    folds = split.folds(int(np.ceil(1 / share)), share=share, runs=_RUNS)
    held = folds[0] if folds else good[rows]
    if np.count_nonzero(~held) < settings.FEWEST_IMAGES // 2:
        raise DataError(
            f"A detector needs at least {settings.FEWEST_IMAGES} good images, in two or more "
            f"groups if there are groups or copies, and works best with a hundred or more"
        )
    firsts = np.unique(units, return_index=True)[1][units]
    return rows[~held], rows[held], np.where(good, firsts // _NEIGHBOURS, -1 - units)


def train_detector(
    images: Images,
    labels: Any,
    options: DetectorOptions,
    executor: Executor,
    *,
    groups: Any = None,
) -> Trained:
    """Learn from the images whose labels are good, and from any others as known flaws."""
    labels = one_each(labels, len(images), "labels")
    alarms = DEFAULT_FALSE_ALARMS if options.recall is None else None
    rule = Threshold(1, 0, options.recall, options.false_alarms or alarms)
    task = Detection(rule, good_classes(labels, options.good))
    truth = task.truth(labels, task.good)
    flawed = truth.values == 1
    learned_as_flawed(truth.names, task.good)
    if options.recall is not None and not flawed.any():
        raise OptionError("`recall` needs some flawed images. Without any, use `false_alarms`")
    if np.count_nonzero(~flawed) < settings.FEWEST_IMAGES:
        raise DataError(
            f"A detector needs at least {settings.FEWEST_IMAGES} good images, and there are "
            f"{np.count_nonzero(~flawed)}"
        )
    rng, rows = np.random.default_rng(options.seed), in_order(images, flawed)
    groups = None if groups is None else one_each(groups, len(images), "the groups")
    most = settings.MOST_LEARNED + settings.MOST_HELD_OUT
    with progress.recording_warnings() as warnings:
        if max(np.bincount(flawed)) > most:
            kinds = (np.flatnonzero(flawed[rows] == kind) for kind in (True, False))
            rows = rows[np.sort(np.concatenate([rng.permutation(own)[:most] for own in kinds]))]
            progress.note(
                f"Using {len(rows):,} of the images, drawn at random. More would add little."
            )
        images, flawed = images.take(rows), flawed[rows]
        groups = None if groups is None else groups[rows]
        loaded = decode(
            images, options, executor, lambda native: working_size(native, options.size)
        )
        usable = ~np.isin(np.arange(len(images)), list(loaded.failures))
        described = Known(loaded.fingerprints, loaded.signatures(), 1 - (usable & ~flawed))
        units = find_copies(described, executor.threads)
        units = units if groups is None else joined(units, groups.astype(str))
        learning, held, units = _split(units, usable & ~flawed, options.seed)
        known, order = np.flatnonzero(usable & flawed), rng.permutation(len(learning))
        size = loaded.pixel_format.as_grey() if loaded.all_grey else loaded.pixel_format
        pixels = loaded.fetch(learning)[order, ..., : size.bands]
        shown = loaded.fetch(np.sort(rng.permutation(known)[:_MOST_KNOWN_FLAWS]))[..., : size.bands]
        learned = Learner(pixels, options.seed, executor.threads).learn(size, shown)
        if names := images.take(learning[order][learned.left_out]).names:
            progress.note(
                f"Left out {counted(len(names), 'good image')} that may be flawed: "
                f"{some_of(names)}."
            )
        record = TrainingRecord(
            preset="anomaly",
            seed=int(options.seed),
            images=int(usable.sum()),
            skipped=len(loaded.failures),
            native_size=list(loaded.native_size),
            symmetry=learned.symmetry,
            start_atoms=sum(settings.ATOMS),
            class_images=[float(len(learning) + len(held)), float(len(known))],
            position_matters=learned.position_matters,
        )
        model = Model(learned.encoder, learned.head, task, record)
        # Known flaws are scored without the network that has seen them, which only adds to a score.
        blind = replace(model, head=replace(learned.head, networks=learned.head.networks[:1]))
        values = np.vstack([*_scored(model, loaded, held), *_scored(blind, loaded, known)])
        loaded.pixels.release()
        judged, taught = np.r_[held, known], np.r_[learning, known]
        targets = ClassTargets(1 * flawed[judged], np.ones(len(judged)), task.classes)
        scores = Scores(rows[judged], values, targets, units[judged], usable[judged], 1)
        seen = remember(None, loaded.fingerprints[taught])
        model = replace(model, held_out=scores.kept(), seen=seen)
        model = with_threshold(model, 1, rule.recall, rule.false_alarms)
    model = replace(model, record=replace(model.record, warnings=warnings))
    training_images = Known(*(part[taught] for part in described))
    return Trained(model, replace(blind, task=model.task), scores, training_images)


def _scored(model: Model, images: ImageSet, rows: np.ndarray) -> Iterator[np.ndarray]:
    lanes = images.lanes_of(rows)
    return images.executor.stream(_scores, images.pixels, lanes, label="Scoring", model=model)
