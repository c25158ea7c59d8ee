"""From a camera's frames to scaled working images, as `load_pixels` and `to_working` go."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto

from patchpool.errors import OptionError
from patchpool.export.graph import Graph, Tensor
from patchpool.images import PixelFormat
from patchpool.images.byte_kernels import LUMA_WEIGHTS, WEIGHT_BITS, triangle_taps
from patchpool.images.pixel_format import SHAPE_TOLERANCE, WORKING_LIMITS
from patchpool.images.resizing import frame_margins
from patchpool.messages import naming

_FLOAT = TensorProto.FLOAT


@dataclass(frozen=True)
class Frames:
    """The frames that a graph takes: of any size, or else one of `size`, as float32."""

    pixel_format: PixelFormat
    size: tuple[int, int] | None
    bgr: bool

    def __post_init__(self) -> None:
        if self.bgr and self.pixel_format.input_bands not in (1, 3):
            raise OptionError(
                f"`bgr` is for colour frames, and this model takes "
                f"{self.pixel_format.input_bands} bands"
            )

    @property
    def bands(self) -> int:
        """How many a frame has. A grey model that takes frames of any size also takes colour."""
        return 3 if self.bgr else self.pixel_format.input_bands

    @property
    def takes_either(self) -> bool:
        """Whether a frame may be grey or in colour."""
        return (
            self.size is None
            and self.pixel_format.input_bands in (1, 3)
            and not self.pixel_format.band_numbers
        )

    def working(self, graph: Graph, pixels: str) -> Tensor:
        """Turn (n, H, W, C) into (n, bands, height, width)."""
        return self._scaled(graph, self._resized(graph, self._loaded(graph, pixels)))

    def at_own_size(self, graph: Graph, pixels: str) -> Tensor:
        """Turn (n, H, W, C) into (n, bands, H, W)."""
        return self._scaled(graph, self._loaded(graph, pixels))

    def _loaded(self, graph: Graph, pixels: str) -> Tensor:
        wanted = self.pixel_format
        if not self.size:
            pixels = graph("Cast", self._cropped(graph, pixels), to=_FLOAT)
        elif wanted.crop:
            with naming("`frame`"):
                rows, columns = wanted.window(*self.size)
            corners = [rows.start, columns.start], [rows.stop, columns.stop]
            pixels = graph("Slice", pixels, *corners, [1, 2])
        return self._chosen_bands(graph, graph("Transpose", pixels, perm=[0, 3, 1, 2]))

    def _scaled(self, graph: Graph, images: Tensor) -> Tensor:
        wanted = self.pixel_format
        if any(wanted.offset):
            images = images - _by_band(wanted.offset)
        if any(gain != 1 for gain in wanted.gain):
            images = images * _by_band(wanted.gain)
        return images if wanted.dtype == "uint8" else graph("Clip", images, *WORKING_LIMITS)

    def _rounded(self, graph: Graph, images: Tensor) -> Tensor:
        return images if self.pixel_format.dtype == "float32" else graph("Floor", images + 0.5)

    def _chosen_bands(self, graph: Graph, images: Tensor) -> Tensor:
        wanted, step = self.pixel_format, -1 if self.bgr else 1
        order, weights = np.arange(self.bands)[::step], LUMA_WEIGHTS[::step]
        if wanted.band_numbers and wanted.input_bands > 1:
            return graph("Gather", images, order[np.array(wanted.band_numbers) - 1], axis=1)
        if self.takes_either:
            count = graph("Slice", graph("Shape", images), [1], [2])
            wrong = graph("Not", graph("Or", graph("Equal", count, 1), graph("Equal", count, 3)))
            images = _unless(graph, wrong, images, "frames_must_have_1_or_3_bands")
            if wanted.bands == 3:
                return graph("Gather", images, graph("Mod", np.arange(3)[::step], count), axis=1)
            first = count / 3
            shares = graph("Slice", _by_band([1, *weights]), first, first + count, [1])
            return self._rounded(graph, (images * shares).sum(1))
        if self.bands > wanted.bands:
            return self._rounded(graph, graph("Conv", images, _by_band(weights)))
        return graph("Gather", images, order, axis=1) if self.bgr else images

    def _cropped(self, graph: Graph, pixels: str) -> str:
        if (crop := self.pixel_format.crop) is None:
            return pixels
        sides, trained = graph("Slice", graph("Shape", pixels), [1], [3]), [crop.height, crop.width]
        shares = graph("Cast", sides, to=_FLOAT) / np.array(trained, float)
        ratio = graph("Gather", shares, [0]) / graph("Gather", shares, [1])
        differs = graph("Greater", graph("Abs", ratio - 1.0), SHAPE_TOLERANCE)
        pixels = _unless(
            graph, differs, pixels, "frames_must_have_the_shape_of_the_training_frames"
        )
        starts = sides * [crop.top, crop.left] / trained
        stops = sides * [crop.bottom, crop.right] + np.subtract(trained, 1)
        return graph("Slice", pixels, starts, stops / trained, [1, 2])

    def _resized(self, graph: Graph, images: Tensor) -> Tensor:
        """Resize by two matrix products, the width first. Bytes are rounded after each."""
        wanted = self.pixel_format
        down, across = self._fixed_matrices() if self.size else self._matrices(graph, images)
        images = images @ across
        images = self._rounded(graph, images) if wanted.dtype == "uint8" else images
        images = graph("Transpose", images, perm=[0, 1, 3, 2]) @ down
        images = graph("Transpose", images, perm=[0, 1, 3, 2])
        if wanted.frame and any(wanted.offset):  # The margins are zero so far, and black is not.
            images = images + _margins(down, across) * _by_band(wanted.offset)
        return self._rounded(graph, images)

    def _fixed_matrices(self) -> list[np.ndarray]:
        assert self.size is not None
        wanted, matrices = self.pixel_format, []
        lengths = [each.stop - each.start for each in wanted.window(*self.size)]
        sides = wanted.height, wanted.width
        margins = frame_margins(lengths, wanted.frame, *sides) if wanted.frame else (0, 0)
        for length, side, margin in zip(lengths, sides, margins, strict=True):
            spans, weights = triangle_taps(length, side - 2 * margin)
            matrices.append(np.zeros((length, side)))
            for column, ((start, stop), own) in enumerate(zip(spans, weights, strict=True), margin):
                matrices[-1][start:stop, column] = own[: stop - start] / 2**WEIGHT_BITS
        return matrices

    def _matrices(self, graph: Graph, images: Tensor) -> list[Tensor]:
        """Work out the same from the frames' shape, as the graph runs."""
        wanted, matrices = self.pixel_format, []
        sides = np.array([wanted.height, wanted.width], float)
        lengths = graph("Cast", graph("Slice", graph("Shape", images), [2], [4]), to=_FLOAT)
        margins = graph("Identity", np.zeros(2))
        if wanted.frame:
            shares = lengths / np.array(wanted.frame, float)
            shares = shares / graph("Max", graph("ReduceMax", shares), 1.0)
            margins = graph("Min", graph("Round", (1.0 - shares) * (sides / 2)), (sides - 1) // 2)
        for axis, side in enumerate(sides):
            length, margin = (graph("Gather", each, axis) for each in (lengths, margins))
            scale = length / (side - margin * 2.0)
            centres = (np.arange(side) + 0.5 - margin) * scale
            sources = graph("Unsqueeze", graph("Range", 0.5, length, 1.0), [1])
            gaps = graph("Abs", sources - centres) / graph("Max", scale, 1.0)
            weights = graph("Relu", 1.0 - gaps)
            inside = graph("And", graph("Greater", centres, 0.0), graph("Less", centres, length))
            matrices.append(weights * (graph("Cast", inside, to=_FLOAT) / (weights.sum(0) + 1e-20)))
        return matrices


def _by_band(values: ArrayLike) -> np.ndarray:
    return np.array(values, float)[None, :, None, None]


def _margins(down: Tensor | np.ndarray, across: Tensor | np.ndarray) -> Tensor | np.ndarray:
    """Give 1 where the resizing matrices put no pixel, and zero elsewhere."""
    if isinstance(down, np.ndarray) and isinstance(across, np.ndarray):
        # OpenCV 4.10 crashes on a sum over a constant.
        return 1 - np.outer(down.sum(axis=0), across.sum(axis=0))
    return 1.0 - down.sum(0).T * across.sum(0)


def _unless(graph: Graph, wrong: Tensor, tensor: str, rule: str) -> Tensor:
    """Pass `tensor` on, or fail in a node that is named for the `rule`. ONNX has no assertion."""
    shapes = graph("Unsqueeze", graph("Shape", tensor), [0])
    index = graph("Squeeze", graph("Cast", wrong, to=TensorProto.INT64))
    return graph("Reshape", tensor, graph("Gather", shapes, index, label=rule))
