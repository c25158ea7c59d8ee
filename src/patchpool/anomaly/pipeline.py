"""Training a detector from end to end: good images in, a detector with its threshold out."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from patchpool import progress
from patchpool.anomaly import settings
from patchpool.anomaly.learning import Learner
from patchpool.datasets.copies import Known, find_copies, joined
from patchpool.datasets.image_set import ImageSet
from patchpool.errors import DataError, OptionError
from patchpool.evaluation.detection import with_limit
from patchpool.features.descriptors import STRIDES
from patchpool.images import Images, PixelFormat
from patchpool.messages import counted, some_of
from patchpool.model.detector import Detector
from patchpool.model.held_out import HeldOut
from patchpool.model.record import TrainingRecord
from patchpool.model.seen import remember
from patchpool.model.task import Detection
from patchpool.shards import Arrays, Executor
from patchpool.training.loading import decode, in_order
from patchpool.training.options import DetectorOptions
from patchpool.training.splits import Split
from patchpool.training.targets import one_each

_RUNS, _MOST_KNOWN_FLAWS = 20, 64
_NEIGHBOURS = 8  # Files in a row, which may well show one part or one lot.


@dataclass(frozen=True, eq=False)
class TrainedDetector:
    """A detector, and the rows of the images that its threshold and its estimate came from."""

    model: Detector
    held_out: np.ndarray


def working_size(native: PixelFormat, longer: int | None) -> PixelFormat:
    """Keep the images' shape, as nearly as sides of whole cells allow."""
    sides = np.array([native.height, native.width])
    side = np.clip(settings.ENLARGEMENT * native.area**0.5, settings.LEAST_SIDE, settings.SIDE)
    scale = side / native.area**0.5 if longer is None else longer / sides.max()
    return native.resized(*np.rint(sides * scale / STRIDES[-1]).clip(2).astype(int) * STRIDES[-1])


def _scores(shard: Arrays, lanes: np.ndarray, detector: Detector) -> np.ndarray:
    return detector(shard["pixels"][lanes, ..., : detector.pixel_format.bands])[:, 0]


def _split(images: ImageSet, good: np.ndarray, groups: Any, seed: int) -> tuple[np.ndarray, ...]:
    """Give the rows to learn from and those to hold out, and number the images that go together."""
    known = Known(images.fingerprints, images.signatures(), 1 - good)
    units = find_copies(known, images.executor.threads)
    units = units if groups is None else joined(units, groups.astype(str))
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
    flawed: np.ndarray,
    options: DetectorOptions,
    executor: Executor,
    *,
    groups: Any = None,
    good_names: tuple[str, ...] = ("good",),
) -> TrainedDetector:
    """Learn from good images, and from any that the mask `flawed` marks."""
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
        learning, held, units = _split(loaded, usable & ~flawed, groups, options.seed)
        known, order = np.flatnonzero(usable & flawed), rng.permutation(len(learning))
        size = loaded.pixel_format.as_grey() if loaded.all_grey else loaded.pixel_format
        record = TrainingRecord(
            preset="anomaly",
            seed=int(options.seed),
            images=int(usable.sum()),
            skipped=len(loaded.failures),
            native_size=list(loaded.native_size),
            symmetry="none",
            start_atoms=sum(settings.ATOMS),
            class_images=[float(len(learning) + len(held)), float(len(known))],
        )
        blank = Detector(size, (), (), (), False, Detection(0, good=good_names), record)
        learner = Learner(
            loaded.fetch(learning)[order, ..., : size.bands], options.seed, executor.threads
        )
        detector, left_out = learner.learn(
            blank,
            loaded.fetch(np.sort(rng.permutation(known)[:_MOST_KNOWN_FLAWS]))[..., : size.bands],
        )
        if len(left_out):
            names = images.take(learning[order][left_out]).names
            progress.note(
                f"Left out {counted(len(names), 'good image')} that may be flawed: "
                f"{some_of(names)}."
            )

        def scored(judge: Detector, chosen: np.ndarray) -> np.ndarray:
            lanes = loaded.lanes_of(chosen)
            return np.concatenate(
                list(
                    executor.stream(_scores, loaded.pixels, lanes, label="Scoring", detector=judge)
                )
            )

        # Known flaws are scored without the head that has seen them, which can only score them
        # lower.
        scores = np.r_[
            scored(detector, held), scored(replace(detector, heads=detector.heads[:1]), known)
        ]
        judged = np.r_[held, known]
        loaded.pixels.release()
        seen = remember(None, loaded.fingerprints[np.r_[learning, known]])
        detector = replace(
            detector, held_out=HeldOut.of(scores[:, None], flawed[judged], units[judged]), seen=seen
        )
        detector = with_limit(detector, options.false_alarms, options.recall)
    return TrainedDetector(
        replace(detector, record=replace(detector.record, warnings=warnings)), rows[judged]
    )
