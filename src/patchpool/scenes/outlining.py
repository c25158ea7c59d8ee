"""Running a segmenter over a scene, so that each pixel gets what the whole image would give it."""

import threading
from collections.abc import Sequence
from contextlib import closing
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from patchpool import progress
from patchpool.datasets.legend import UNLABELLED
from patchpool.errors import DataError
from patchpool.images import PixelFormat
from patchpool.images.bands import choose_bands
from patchpool.images.collection import ArrayImages
from patchpool.images.intensity_range import Range, checked_range, match_range
from patchpool.images.picture import filled
from patchpool.images.whole import load_whole
from patchpool.images.windows import Window, contains, widened, within
from patchpool.messages import naming
from patchpool.model.outlining import Segmenter, Workspace, reach, tile_scores, tiles
from patchpool.network.kernels import decide
from patchpool.scenes.canvas import Canvas
from patchpool.scenes.scene import Piece, Scene
from patchpool.scenes.tiling import Tiling
from patchpool.shards import Executor

_PIECE_BYTES, _STRIP_BYTES = 2**25, 2**28
_SAMPLE_PIXELS = 2**18
_MOST_MIRRORED = 512  # Pixels beyond a tile from which its gaps may be filled.
_TILE_PIXELS, _BYTES_A_PIXEL = 2**20, 1500  # A thread's maps, with some room to spare.
_TILES_AT_ONCE = 32  # A cluster is sent more at a time the longer a list is.


def _scene_range(
    scene: Scene, pixel_format: PixelFormat, stated: Sequence[float] | None
) -> Range | None:
    """Judge the scale once, as of one image. Tile by tile, dark ones would be read differently."""

    def bands_of(pixels: np.ndarray) -> np.ndarray:
        return choose_bands(pixels[None], pixel_format.input_bands, pixel_format.band_numbers)[0]

    dtype = bands_of(scene.read((slice(0, 1), slice(0, 1))).pixels).dtype
    if stated is not None or dtype == pixel_format.dtype == "uint8":
        return checked_range(stated)
    step, samples, extremes = scene.size[0] * scene.size[1] // _SAMPLE_PIXELS + 1, [], []
    pieces = list(
        Tiling.of_pixels(scene.size).pieces(scene.block, _PIECE_BYTES // scene.pixel_bytes)
    )
    with progress.task("Checking the scale" if len(pieces) > 1 else None, len(pieces)) as advance:
        for _, window in pieces:
            pixels, missing = scene.read(window)
            pixels = bands_of(pixels)
            known = pixels[~missing] if missing.any() else pixels.reshape(missing.size, -1)
            samples.append(known[::step].copy())
            extremes += [known.min(), known.max()] if len(known) else []
            advance(1)
    if not extremes:
        return None
    scale, found = pixel_format.scale, np.array([[min(extremes), max(extremes)]], float)
    sample = np.concatenate(samples)[None, None]
    factors, _, refused = match_range(sample, found, scale, pixel_format.dtype, None, False)
    if refused:
        raise DataError(refused[0])
    return scale.low / (factors[0] or 1), scale.high / (factors[0] or 1)


class _Tile(NamedTuple):
    """A `piece` of the scene, the part of it that the model is `shown`, and of that, to keep."""

    piece: Piece
    shown: Window
    kept: Window


class _Reader:
    """Reads tiles for any thread, with the surroundings that their gaps are mirrored from."""

    def __init__(self, scene: Scene, name: str, margin: int) -> None:
        self._scene, self._name, self._margin = scene, name, margin
        self._lock, self._has_gaps = threading.Lock(), False
        self._last: tuple[Window, Piece] | None = None

    def tile(self, shown: Window, kept: Window) -> _Tile:
        with self._lock, naming(self._name):
            if not self._has_gaps:
                piece = self._read(window := shown)
                self._has_gaps = bool(piece.missing.any())
            if self._has_gaps:
                piece = self._read(window := widened(shown, self._margin, self._scene.size))
        return _Tile(piece, within(shown, window), kept)

    def _read(self, window: Window) -> Piece:
        """A compressed strip is decoded from end to end, so the next tiles' pixels are kept."""
        scene, (rows, columns) = self._scene, window
        if scene.block[1] < scene.size[1]:
            return scene.read(window)
        if self._last is None or not contains(self._last[0], window):
            width = _STRIP_BYTES // ((rows.stop - rows.start) * scene.pixel_bytes)
            stop = min(max(columns.stop, columns.start + width), scene.size[1])
            self._last = None  # Before the next is read
            self._last = (wide := (rows, slice(columns.start, stop))), scene.read(wide)
        return Piece(*(part[within(window, self._last[0])].copy() for part in self._last[1]))


class _Unread:
    """Gives a tile when called. A cluster's workers cannot see the file, so they get pixels."""

    def __init__(self, reader: _Reader, shown: Window, kept: Window) -> None:
        self._read = partial(reader.tile, shown, kept)

    def __call__(self) -> _Tile:
        return self._read()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_Tile, *self())


def _outline_tile(
    read: _Unread, *, model: Segmenter, input_range: Range | None, workspace: Workspace
) -> np.ndarray:
    """Give the kept pixels' classes and confidence: (2, H, W)."""
    (pixels, missing), shown, kept = read()
    gaps = missing[shown][kept]
    answers = np.full((2, *gaps.shape), UNLABELLED, np.uint8)
    if not gaps.all():
        pixels = (filled(pixels, missing) if missing[shown].any() else pixels)[shown]
        loaded = load_whole(ArrayImages(pixels[None]).in_range(input_range), model.pixel_format)
        decide(tile_scores(model, loaded.pixels[0], workspace.maps)[kept], *answers)
        answers[0][gaps] = UNLABELLED
    return answers


def outline_scene(
    model: Segmenter,
    scene: Scene,
    name: str,
    input_range: Sequence[float] | None,
    executor: Executor,
    classes: Canvas,
    confidence: Canvas,
) -> None:
    """Fill the two canvases. A pixel with no data is UNLABELLED."""
    with naming(name):
        own_range = _scene_range(scene, model.pixel_format, input_range)
    # A gap within reach of a pixel is mirrored from at most 2√2 times as far again.
    reader = _Reader(scene, name, min(3 * reach(model), _MOST_MIRRORED))
    fitting = executor.memory // (executor.threads * _BYTES_A_PIXEL)
    waiting, workspace = tiles(model, *scene.size, min(fitting, _TILE_PIXELS)), Workspace()
    with progress.task("Scanning", scene.size[0] * scene.size[1]) as advance:
        while batch := list(islice(waiting, max(_TILES_AT_ONCE, 4 * executor.threads))):
            results = executor.stream(
                _outline_tile,
                [_Unread(reader, shown, kept) for shown, kept, _ in batch],
                model=model,
                input_range=own_range,
                workspace=workspace,
            )
            with closing(results):
                for (*_, place), answers in zip(batch, results, strict=True):
                    classes[place], confidence[place] = answers
                    advance(answers[0].size)
