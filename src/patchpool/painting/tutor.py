"""The thread that learns and classifies, so that no request ever waits for either.

It always does the most urgent small thing next: take in new strokes, refresh the middle of a view,
learn some more, fill in the rest of the view, and last look for the image that would teach most.
"""

import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from patchpool.errors import PatchPoolError
from patchpool.images.windows import Pair, Window
from patchpool.model.model import Model
from patchpool.model.outlining import Segmenter, outline
from patchpool.model.record import TrainingRecord
from patchpool.painting.editing import Painting
from patchpool.painting.maps import LiveMaps, View
from patchpool.painting.pixels import Pixels
from patchpool.painting.pupil import BURSTS, FOCUS, GROWN, SYMMETRY, Pupil
from patchpool.tasks.regions import Segmentation
from patchpool.training.options import SegmenterOptions

UNSURE = 204  # A confidence, out of 255.
_NEAREST_BLOCKS, _VIEW_SECONDS = 4, 5
_SAMPLES, _SAMPLE_SIDE, _SCOUTED, _RESCOUTED = 8, 384, 24, 8


class Tutor:
    """Follows `painting()`. `changed` is notified whenever there is something new to show.

    `taught` is the painting that the `model` has learned from, and `edition` counts its versions,
    of which `first_edition` was the first to learn from that.
    `drawn` counts the changes to the `maps`. `doubts` has the unsure share of some images.
    The first burst of learning ends after `patience` seconds, so that a slow machine shows a
    rougher answer, and not a later one.
    """

    def __init__(
        self,
        painting: Callable[[], Painting],
        pixels: Pixels,
        options: SegmenterOptions,
        threads: int,
        patience: float = 0.4,
    ) -> None:
        self._painting, self._pixels = painting, pixels
        self._options, self._threads, self._patience = options, threads, patience
        self.maps, self.changed = LiveMaps(pixels), threading.Condition()
        self.model: Segmenter | None = None
        self.taught: Painting | None = None
        self.edition = self.first_edition = self.drawn = self._scouted_by = 0
        self.doing, self.failure = "Preparing", ""
        self.doubts: dict[int, float] = {}
        self.unusable: dict[int, str] = {}
        self._views: dict[object, tuple[View, float]] = {}
        self._wake, self._stopped = threading.Event(), False
        self._rng = np.random.default_rng(options.seed)
        self._pupil: Pupil | None = None
        self._bursts, self._unscouted = list[int](), list[int]()

    @contextmanager
    def running(self) -> Iterator[None]:
        """Work in the background, within the block."""
        (thread := threading.Thread(target=self._run, daemon=True)).start()
        try:
            yield
        finally:
            self._stopped = True
            self.wake()
            thread.join(2)

    def wake(self) -> None:
        """Say that the painting has changed."""
        self._wake.set()
        self._tell()

    def watch(self, tab: object, view: View) -> None:
        """Keep a tab's view up to date, for as long as it goes on asking."""
        with self.changed:
            now = time.monotonic()
            views = {k: own for k, own in self._views.items() if now - own[1] < _VIEW_SECONDS}
            self._views = views | {tab: (view, now)}
        self._wake.set()

    def _tell(self, doing: str | None = None) -> None:
        with self.changed:
            self.doing = self.doing if doing is None else doing
            self.changed.notify_all()

    def _run(self) -> None:
        try:
            while not self._stopped:
                self._wake.clear()
                if not self.work():
                    self._tell("")
                    self._wake.wait()
        except Exception as error:  # Strokes must still be saved, and the page must say why.
            traceback.print_exc()
            self.failure = f"The model has stopped learning, but strokes are still saved: {error}"
            self._tell("")

    def work(self) -> bool:
        """Do one small thing, or say that there is nothing to do."""
        # A model is shown once before the next is begun, however fast the strokes come.
        if self._classify(1):
            return True
        if (painting := self._painting()) is not self.taught:
            self._study(painting)
        elif not self._classify(_NEAREST_BLOCKS):
            if self._bursts:
                self._learn(self._bursts.pop(0))
            elif not self._classify(None):
                return self._scout()
        return True

    def _study(self, painting: Painting) -> None:
        classes = len(painting.classes.legend.names)
        if self._pupil is None or self._pupil.capacity < classes:
            self._tell("Preparing")
            self._pupil = self._new_pupil(classes)
        self._tell("Learning")
        is_new = self._pupil.study(painting.masks)
        if len(self._pupil.live) < 2:
            self.model, self._bursts, self.doubts = None, [], {}
            self.maps.clear()
            self.drawn += 1
        else:
            if is_new:
                deadline = time.monotonic() + self._patience
                self._pupil.practise(BURSTS[0], FOCUS, lambda: time.monotonic() > deadline)
                self._bursts, self._unscouted = list(BURSTS[1:]), self._to_scout(painting)
            self._publish(self._pupil, painting)
            self.first_edition = self.edition
        self.taught = painting

    def _new_pupil(self, classes: int) -> Pupil:
        samples: list[np.ndarray] = []
        for row in self._rng.permutation(len(self._pixels.images)).tolist():
            with suppress(PatchPoolError):
                count = _SAMPLES if self._pixels.is_large(row) else 1
                samples += [np.array(self._sample(row)) for _ in range(count)]
            if len(samples) >= _SAMPLES:
                break
        size, seed = self._pixels.format, self._options.seed
        return Pupil(samples, size, self._read, classes, seed, self._threads)

    def _read(self, row: int, size: Pair, window: Window) -> np.ndarray | None:
        """Pass over an image that is damaged or does not fit its mask. Opening it says so."""
        with suppress(PatchPoolError):
            if self._pixels.size(row) == size:
                return self._pixels.read(row, window)
        return None

    def _sample(self, row: int) -> np.ndarray:
        size = self._pixels.size(row)
        top, left = (int(self._rng.integers(max(each - _SAMPLE_SIDE, 0) + 1)) for each in size)
        bottom, right = min(top + _SAMPLE_SIDE, size[0]), min(left + _SAMPLE_SIDE, size[1])
        return self._pixels.read(row, np.s_[top:bottom, left:right])

    def _learn(self, steps: int) -> None:
        assert self._pupil and self.taught
        self._tell("Learning")
        self._pupil.practise(steps, 0, lambda: self._stopped or self._painting() is not self.taught)
        if not self._bursts and self._pupil.age < GROWN:
            self._bursts = [BURSTS[-1]]
        if self._painting() is self.taught:
            self._publish(self._pupil, self.taught)

    def _publish(self, pupil: Pupil, painting: Painting) -> None:
        legend, options, size = painting.classes.legend, self._options, self._pixels.format
        task = Segmentation(legend, options.pixel_size, options.min_area, options.split_touching)
        record = TrainingRecord(
            options.preset,
            options.seed,
            len(painting.masks),
            0,
            [size.height, size.width],
            SYMMETRY,
            0,
        )
        self.model = Model(pupil.encoder, pupil.head(len(legend.names)), task, record)
        self.edition += 1

    def _classify(self, most: int | None) -> bool:
        for view, _ in self._views.values() if self.model else ():
            if view.row not in self.unusable and (
                stale := self.maps.stale(view, self.edition, most)
            ):
                assert self.model
                try:
                    self.maps.classify(view, stale[0], self.model, self.edition)
                except PatchPoolError as error:
                    self.unusable[view.row] = str(error)
                self.drawn += 1
                self._tell("Learning" if self._bursts else "Classifying")
                return True
        return False

    def _to_scout(self, painting: Painting) -> list[int]:
        """Choose the likeliest images to look at again, and some others for the first time."""
        every = self._rng.permutation(len(self._pixels.images)).tolist()
        rows = [row for row in every if row not in painting.masks] or every
        known = sorted(self.doubts.keys() & set(rows), key=lambda row: -self.doubts[row])
        return list(dict.fromkeys(known[:_RESCOUTED] + rows))[: _SCOUTED + _RESCOUTED]

    def _scout(self) -> bool:
        """Measure how much of one image the model is unsure of."""
        if not (self._unscouted and self.model):
            return False
        self._tell("Comparing images")
        # An earlier model's doubts are no measure beside this one's.
        doubts = self.doubts if self._scouted_by == self.edition else {}
        with suppress(PatchPoolError):
            row = self._unscouted.pop(0)
            confidence = outline(self.model, self._sample(row), self.maps.scratch).confidence
            doubts = doubts | {row: float(np.mean(confidence < UNSURE))}
        self.doubts, self._scouted_by = doubts, self.edition
        return True
