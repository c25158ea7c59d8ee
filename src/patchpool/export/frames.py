"""From a camera's frames to scaled working images, as `load_pixels` and `to_working` go."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto

from patchpool.errors import OptionError
from patchpool.export.graph import Graph, Tensor, tensor_type
from patchpool.images import PixelFormat
from patchpool.images.byte_kernels import LUMA_WEIGHTS, WEIGHT_BITS, triangle_taps
from patchpool.images.pixel_format import SHAPE_TOLERANCE, WORKING_LIMITS
from patchpool.images.resizing import frame_margins
from patchpool.messages import naming
from patchpool.simd import padded

_FLOAT = TensorProto.FLOAT
# A resized pixel comes from few of a frame's, so the width is resized in strips, which skips most
# of the matrix's zeros. Runtimes multiply 16 columns at a time.
_MOST_STRIPS, _STRIP_COLUMNS = 8, 16

Strip = tuple[Any, Any, Any]  # A frame's first and last + 1 columns, and their matrix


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
        wanted, pixels = self.pixel_format, self._cropped(graph, self._checked(graph, pixels))
        if self.size:
            fits = self._cropped_size() == [wanted.height, wanted.width] and not wanted.frame
            images = self._whole(graph, pixels) if fits else self._resized(graph, pixels)
            images = self._rounded(graph, images)
        else:
            images = self._resized_if_needed(graph, pixels)
        return self._scaled(graph, images)

    def at_own_size(self, graph: Graph, pixels: str) -> Tensor:
        """Turn (n, H, W, C) into (n, bands, H, W)."""
        pixels = self._cropped(graph, self._checked(graph, pixels))
        return self._scaled(graph, self._whole(graph, pixels))

    def _whole(self, graph: Graph, pixels: str) -> Tensor:
        return self._in_order(graph, self._loaded(graph, pixels))

    def _checked(self, graph: Graph, pixels: str) -> str:
        if not self.takes_either:
            return pixels
        count = graph("Slice", graph("Shape", pixels), [3], [4])
        wrong = graph("Not", graph("Or", graph("Equal", count, 1), graph("Equal", count, 3)))
        return _unless(graph, wrong, pixels, "frames_must_have_1_or_3_bands")

    def _loaded(self, graph: Graph, pixels: str) -> Tensor:
        """Give floats (n, C, H, W), with only the chosen bands, or grey if the model is."""
        wanted, step = self.pixel_format, -1 if self.bgr else 1
        order, weights = np.arange(self.bands)[::step], LUMA_WEIGHTS[::step]
        pixels = pixels if self.size else graph("Cast", pixels, to=_FLOAT)
        images = graph("Transpose", pixels, perm=[0, 3, 1, 2])
        if self._chooses_bands:
            return graph("Gather", images, order[np.array(wanted.band_numbers) - 1], axis=1)
        if self.takes_either and wanted.bands == 1:
            count = _band_count(graph, images)
            first = count / 3
            shares = graph("Slice", _by_band([1, *weights]), first, first + count, [1])
            return self._rounded(graph, graph("Conv", images, shares, kernel_shape=[1, 1]))
        if self.bands > wanted.bands:
            planes = (images.cut(at, at + 1) * weight for at, weight in enumerate(weights))
            return self._rounded(graph, graph.total(*planes))
        return images

    @property
    def _chooses_bands(self) -> bool:
        return bool(self.pixel_format.band_numbers) and self.pixel_format.input_bands > 1

    def _in_order(self, graph: Graph, images: Tensor) -> Tensor:
        """Give a colour model red, green and blue. This can wait until the images are small."""
        if self.pixel_format.bands != 3 or self._chooses_bands:
            return images
        order = np.arange(3)[:: -1 if self.bgr else 1]
        if self.takes_either:
            return graph("Gather", images, graph("Mod", order, _band_count(graph, images)), axis=1)
        return graph("Gather", images, order, axis=1) if self.bgr else images

    def _scaled(self, graph: Graph, images: Tensor) -> Tensor:
        wanted = self.pixel_format
        if wanted.dtype == "float32":  # This makes infinity NaN, which clipping does not hide.
            images = images + images * 0.0
        if any(wanted.offset):
            images = images - _by_band(wanted.offset)
        if any(gain != 1 for gain in wanted.gain):
            images = images * _by_band(wanted.gain)
        return images if wanted.dtype == "uint8" else graph("Clip", images, *WORKING_LIMITS)

    def _rounded(self, graph: Graph, images: Tensor) -> Tensor:
        return images if self.pixel_format.dtype == "float32" else graph("Floor", images + 0.5)

    def _cropped_size(self) -> list[int]:
        assert self.size is not None
        return [each.stop - each.start for each in self.pixel_format.window(*self.size)]

    def _cropped(self, graph: Graph, pixels: str) -> str:
        if (crop := self.pixel_format.crop) is None:
            return pixels
        if self.size:
            with naming("`frame`"):
                rows, columns = self.pixel_format.window(*self.size)
            corners = [rows.start, columns.start], [rows.stop, columns.stop]
            return graph("Slice", pixels, *corners, [1, 2])
        sides, trained = _sides(graph, pixels), [crop.height, crop.width]
        shares = graph("Cast", sides, to=_FLOAT) / np.array(trained, float)
        ratio = graph("Gather", shares, [0]) / graph("Gather", shares, [1])
        differs = graph("Greater", graph("Abs", ratio - 1.0), SHAPE_TOLERANCE)
        pixels = _unless(
            graph, differs, pixels, "frames_must_have_the_shape_of_the_training_frames"
        )
        starts = sides * [crop.top, crop.left] / trained
        stops = sides * [crop.bottom, crop.right] + np.subtract(trained, 1)
        return graph("Slice", pixels, starts, stops / trained, [1, 2])

    def _resized_if_needed(self, graph: Graph, pixels: str) -> Tensor:
        wanted = self.pixel_format
        if wanted.frame:  # Even a frame of the working size may shrink, to keep its scale.
            return self._rounded(graph, self._resized(graph, pixels))
        fitting, other = Graph("fitting"), Graph("resizing")
        results = self._whole(fitting, pixels), self._rounded(other, self._resized(other, pixels))
        kept, resized = (
            each.graph.finish([], [tensor_type(each, "float32", [None] * 4)]) for each in results
        )
        gaps = graph("Abs", _sides(graph, pixels) - [wanted.height, wanted.width])
        return graph("If", graph("Equal", gaps.sum(0), 0), then_branch=kept, else_branch=resized)

    def _resized(self, graph: Graph, pixels: str) -> Tensor:
        """Load and resize by matrix products, the width first. Bytes are rounded in between."""
        wanted = self.pixel_format
        step = padded(-(-wanted.width // _MOST_STRIPS), _STRIP_COLUMNS)
        cuts = np.r_[0 : wanted.width : step, wanted.width]
        down, across, strips = (
            self._fixed_matrices(cuts) if self.size else self._matrices(graph, pixels, cuts)
        )
        narrowed = [
            self._loaded(graph, graph("Slice", pixels, start, stop, [2])) @ matrix
            for start, stop, matrix in strips
        ]
        images = graph.joined(narrowed, 3)
        images = self._rounded(graph, images) if wanted.dtype == "uint8" else images
        images = graph("Transpose", images, perm=[0, 1, 3, 2]) @ down
        images = graph("Transpose", images, perm=[0, 1, 3, 2])
        images = self._in_order(graph, images)
        if wanted.frame and any(wanted.offset):  # The margins are zero so far, and black is not.
            images = images + _margins(down, across) * _by_band(wanted.offset)
        return images

    def _fixed_matrices(self, cuts: np.ndarray) -> tuple[Any, Any, list[Strip]]:
        """Give the matrices down and across, and the second's strips between the `cuts`."""
        wanted, matrices, lengths = self.pixel_format, [], self._cropped_size()
        sides = wanted.height, wanted.width
        margins = frame_margins(lengths, wanted.frame, *sides) if wanted.frame else (0, 0)
        for length, side, margin in zip(lengths, sides, margins, strict=True):
            spans, weights = triangle_taps(length, side - 2 * margin)
            matrices.append(np.zeros((length, side)))
            for column, ((start, stop), own) in enumerate(zip(spans, weights, strict=True), margin):
                matrices[-1][start:stop, column] = own[: stop - start] / 2**WEIGHT_BITS
        strips: list[Strip] = []
        for matrix in np.hsplit(matrices[1], cuts[1:-1]):
            used = np.flatnonzero(matrix.any(axis=1)).tolist() or [0]
            strips.append(([used[0]], [used[-1] + 1], matrix[used[0] : used[-1] + 1]))
        return matrices[0], matrices[1], strips

    def _matrices(
        self, graph: Graph, pixels: str, cuts: np.ndarray
    ) -> tuple[Any, Any, list[Strip]]:
        """Work out the same from the frames' shape, as the graph runs."""
        wanted, matrices = self.pixel_format, []
        sides = np.array([wanted.height, wanted.width], float)
        lengths = graph("Cast", _sides(graph, pixels), to=_FLOAT)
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
            reach = graph("Max", scale, 1.0)
            gaps = graph("Abs", sources - centres) / reach
            weights = graph("Relu", 1.0 - gaps)
            inside = graph("And", graph("Greater", centres, 0.0), graph("Less", centres, length))
            matrices.append(weights * (graph("Cast", inside, to=_FLOAT) / (weights.sum(0) + 1e-20)))
        # The loop ended on the width. A strip that is all margin still takes one column.
        starts = graph("Clip", graph("Gather", centres, cuts[:-1]) - reach, 0.0, length - 1.0)
        stops = graph("Max", graph("Gather", centres, cuts[1:] - 1) + reach, starts) + 1.0
        bounds = [graph("Cast", each, to=TensorProto.INT64) for each in (starts, stops)]
        strips: list[Strip] = []
        for at, columns in enumerate(pairwise(cuts.tolist())):
            start, stop = (each.cut(at, at + 1, 0) for each in bounds)
            strips.append(
                (start, stop, graph("Slice", matrices[1], start, stop, [0]).cut(*columns))
            )
        return matrices[0], matrices[1], strips


def _sides(graph: Graph, pixels: str) -> Tensor:
    return graph("Slice", graph("Shape", pixels), [1], [3])


def _band_count(graph: Graph, images: Tensor) -> Tensor:
    return graph("Slice", graph("Shape", images), [1], [2])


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
