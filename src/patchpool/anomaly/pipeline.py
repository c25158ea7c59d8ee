"""Training a detector from end to end: good images in, a detector with its threshold out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.anomaly import remarks, settings
from patchpool.anomaly.encoding import GoodImages, View
from patchpool.anomaly.folds import deal
from patchpool.anomaly.frames import fit_frames
from patchpool.anomaly.ignoring import read_ignored, working_mask
from patchpool.anomaly.learning import Learned, learn_head
from patchpool.anomaly.screening import FLAWED, screen
from patchpool.datasets.copies import Known
from patchpool.datasets.image_set import ImageSet
from patchpool.errors import DataError, OptionError
from patchpool.evaluation.thresholding import with_threshold
from patchpool.features.dense import DenseEncoder
from patchpool.features.descriptors import STRIDES
from patchpool.images import Images, PixelFormat
from patchpool.model.frame_check import appearance
from patchpool.model.memories import remember
from patchpool.model.model import Model
from patchpool.model.record import TrainingRecord
from patchpool.shards import Arrays, Executor
from patchpool.stats.thresholds import Threshold
from patchpool.tasks.anomalies.findings import UNFAMILIAR_SCORE
from patchpool.tasks.anomalies.good_names import good_classes, learned_as_flawed
from patchpool.tasks.anomalies.task import DEFAULT_FALSE_ALARMS, Detection
from patchpool.tasks.classes.targets import ClassTargets
from patchpool.tasks.targets import one_each
from patchpool.training.loading import decode, find_units, in_order
from patchpool.training.options import DetectorOptions
from patchpool.training.pipeline import Trained
from patchpool.training.validation.scores import Scores

_MOST_KNOWN_FLAWS = 64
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


def _scored(model: Model, images: ImageSet, rows: np.ndarray) -> np.ndarray:
    lanes = images.lanes_of(rows)
    parts = images.executor.stream(_scores, images.pixels, lanes, label="Scoring", model=model)
    return np.vstack(list(parts))[:, 0]


def _need_good_images(count: int, which: str = "") -> None:
    if count < settings.FEWEST_IMAGES:
        raise DataError(
            f"A detector needs at least {settings.FEWEST_IMAGES} good images, and there are "
            f"{count}{which}"
        )


def _to_learn(rows: np.ndarray, units: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Choose the most varied images: one from each unit before a second from any, in short runs."""
    order = rng.permutation(len(rows))
    order = order[np.argsort(units[rows][order], kind="stable")]
    turns, ordered = np.empty(len(rows), int), units[rows][order]
    turns[order] = np.arange(len(rows)) - np.searchsorted(ordered, ordered)
    runs = rng.permutation(len(rows))[np.arange(len(rows)) // _NEIGHBOURS]
    return np.sort(rows[np.lexsort((runs, turns))[: settings.MOST_LEARNED]])


def _learn(
    images: GoodImages,
    names: np.ndarray,
    choices: Sequence[np.ndarray],
    flawed: np.ndarray,
    flawed_units: np.ndarray,
) -> tuple[DenseEncoder, Learned, np.ndarray]:
    """Learn from the images that seem good, and any `flawed`. Also give the rows of the former."""
    frames = fit_frames(
        images.each(lambda each: appearance(images.encoder.frame(each)), images.pixels)
    )
    rows = np.flatnonzero([fault is None for fault in frames.faults()])
    remarks.of_frames(names, frames)
    with progress.task("Learning atoms", 1):
        images = images.with_atoms(rows)
    points = images.points([View(row) for row in rows.tolist()])
    variants = screen(points, images.grid(1)[0], images.seed)
    remarks.of_variants(names[rows], variants)
    if not (kept := variants != FLAWED).all():
        rows, variants, points = rows[kept], variants[kept], [own[kept] for own in points]
    folds = deal(variants, [each[rows] for each in choices], images.seed)
    learned = learn_head(
        images,
        rows,
        points,
        variants,
        folds,
        flawed,
        np.unique(flawed_units, return_inverse=True)[1],
    )
    return (
        images.encoder,
        learned._replace(head=replace(learned.head, frame_check=frames.check)),
        rows,
    )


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
    task = Detection(rule, good_classes(labels, options.good), options.pixel_size)
    sized = replace(task, min_area=options.min_area)
    truth = task.truth(labels, task.good)
    flawed = truth.values == 1
    learned_as_flawed(truth.names, task.good)
    if options.recall is not None and not flawed.any():
        raise OptionError("`recall` needs some flawed images. Without any, use `false_alarms`")
    _need_good_images(int(np.sum(~flawed)))
    marked = None if options.ignore is None else read_ignored(options.ignore)
    rng, rows = np.random.default_rng(options.seed), in_order(images, flawed)
    groups = None if groups is None else one_each(groups, len(images), "the groups")
    most = settings.MOST_LEARNED + settings.MOST_HELD_OUT
    with progress.recording_warnings() as warnings:
        if max(np.bincount(flawed)) > most:
            sides = (np.flatnonzero(flawed[rows] == kind) for kind in (True, False))
            rows = rows[np.sort(np.concatenate([rng.permutation(own)[:most] for own in sides]))]
            progress.note(
                f"Using {len(rows):,} of the images, drawn at random. More would add little."
            )
        images, flawed = images.take(rows), flawed[rows]
        loaded = decode(
            images, options, executor, lambda native: working_size(native, options.size)
        )
        usable = ~np.isin(np.arange(len(images)), list(loaded.failures))
        good, names = usable & ~flawed, np.array(images.names)
        _need_good_images(int(good.sum()), " that can be read")
        described = Known(loaded.fingerprints, loaded.signatures(), 1 - good)
        kinds = ClassTargets(1 * flawed, 1.0 * usable, task.classes)
        units, copies = find_units(
            loaded, described.signatures, kinds, None if groups is None else groups[rows]
        )
        size = loaded.pixel_format.as_grey() if loaded.all_grey else loaded.pixel_format
        blank = DenseEncoder(
            size, ignore=marked and working_mask(*marked, size, loaded.native_size)
        )
        sized = sized.on_map(blank.map_shape, loaded.native_size)

        chosen = _to_learn(np.flatnonzero(good), units, rng)
        shown = np.sort(rng.permutation(np.flatnonzero(usable & flawed))[:_MOST_KNOWN_FLAWS])
        pixels, known = (loaded.fetch(own)[..., : size.bands] for own in (chosen, shown))
        own = GoodImages(pixels, blank, options.seed, executor.threads)
        choices = units[chosen], copies[chosen]
        encoder, learned, kept = _learn(own, names[chosen], choices, known, units[shown])
        ignored = ["any angle"] * bool(encoder.view) + ["any light"] * bool(encoder.brightness)
        record = TrainingRecord(
            preset="anomaly",
            seed=int(options.seed),
            images=int(usable.sum()),
            skipped=len(loaded.failures),
            native_size=list(loaded.native_size),
            symmetry=", ".join(ignored + learned.mirrors) or "none",
            start_atoms=sum(settings.ATOMS),
            class_images=[float(good.sum()), float(np.sum(usable & flawed))],
            position_matters=learned.position_matters,
        )
        model = Model(encoder, learned.head, task, record)

        values, taught = np.zeros(len(images)), np.r_[chosen[kept], shown]
        values[taught] = np.r_[learned.good_scores, learned.flawed_scores]
        # Images that go with one that was learned would score too well, so they have no say.
        new = np.flatnonzero(usable & (flawed | ~np.isin(units, units[chosen])))
        others = np.setdiff1d(judged := np.union1d(new, chosen), taught)
        values[others] = _scored(model, loaded, others)
        loaded.pixels.release()
        # Those that were left out count as false alarms, but they must not raise the threshold.
        counted = values.copy()
        counted[np.delete(chosen, kept)] = UNFAMILIAR_SCORE
        remarks.of_strays(names[sound := judged[good[judged]]], counted[sound])
        firsts = np.unique(units, return_index=True)[1][units]
        units = np.where(good, firsts // _NEIGHBOURS, -1 - units)[judged]
        targets = ClassTargets(1 * flawed[judged], np.ones(len(judged)), task.classes)
        scores = Scores(
            rows[judged], values[judged, None], targets, units, usable[judged], settings.FOLDS
        )
        seen = remember(None, loaded.fingerprints[np.r_[chosen, shown]])
        model = replace(
            model,
            task=sized,
            held_out=replace(scores, values=counted[judged, None]).kept(),
            seen=seen,
        )
        model = with_threshold(model, 1, rule.recall, rule.false_alarms)
    model = replace(model, record=replace(model.record, warnings=warnings))
    return Trained(model, model, scores, Known(*(part[taught] for part in described)))
