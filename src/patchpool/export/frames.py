"""From a camera's frames to scaled working images, as `load_pixels` and `to_working` go."""

from dataclasses import dataclass

import numpy as np
from onnx import TensorProto

from patchpool.errors import OptionError
from patchpool.export.graph import Graph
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

    def working(self, graph: Graph, pixels: str) -> str:
        """Turn (n, H, W, C) into (n, bands, height, width)."""
        wanted = self.pixel_format
        images = pixels if self.size else self._cropped(graph, pixels)
        if self.size and wanted.crop:
            with naming("`frame`"):
                spans = wanted.window(*self.size)
            images = graph(
                "Slice",
                images,
                [each.start for each in spans],
                [each.stop for each in spans],
                [1, 2],
            )
        images = images if self.size else graph("Cast", images, to=_FLOAT)
        images = self._resized(
            graph, self._chosen_bands(graph, graph("Transpose", images, perm=[0, 3, 1, 2]))
        )
        if any(wanted.offset):
            images = graph("Sub", images, np.array(wanted.offset, float)[None, :, None, None])
        if any(gain != 1 for gain in wanted.gain):
            images = graph("Mul", images, np.array(wanted.gain, float)[None, :, None, None])
        return images if wanted.dtype == "uint8" else graph("Clip", images, *WORKING_LIMITS)

    def _rounded(self, graph: Graph, images: str) -> str:
        return (
            images
            if self.pixel_format.dtype == "float32"
            else graph("Floor", graph("Add", images, 0.5))
        )

    def _chosen_bands(self, graph: Graph, images: str) -> str:
        wanted, order = self.pixel_format, np.arange(self.bands)[:: -1 if self.bgr else 1]
        if wanted.band_numbers and wanted.input_bands > 1:
            return graph("Gather", images, order[np.array(wanted.band_numbers) - 1], axis=1)
        weights = np.array(LUMA_WEIGHTS)[:: -1 if self.bgr else 1]
        if self.takes_either:
            count = graph("Slice", graph("Shape", images), [1], [2])
            images = _unless(
                graph,
                graph("Not", graph("Or", graph("Equal", count, 1), graph("Equal", count, 3))),
                images,
                "frames_must_have_1_or_3_bands",
            )
            if wanted.bands == 3:
                return graph(
                    "Gather",
                    images,
                    graph("Mod", np.arange(3)[:: -1 if self.bgr else 1], count),
                    axis=1,
                )
            first = graph("Div", count, 3)
            shares = graph(
                "Slice",
                np.r_[1, weights][None, :, None, None],
                first,
                graph("Add", first, count),
                [1],
            )
            return self._rounded(graph, graph("ReduceSum", graph("Mul", images, shares), [1]))
        if self.bands > wanted.bands:
            return self._rounded(graph, graph("Conv", images, weights[None, :, None, None]))
        return graph("Gather", images, order, axis=1) if self.bgr else images

    def _cropped(self, graph: Graph, pixels: str) -> str:
        if (crop := self.pixel_format.crop) is None:
            return pixels
        sides, trained = graph("Slice", graph("Shape", pixels), [1], [3]), [crop.height, crop.width]
        shares = graph("Div", graph("Cast", sides, to=_FLOAT), np.array(trained, float))
        ratio = graph("Div", graph("Gather", shares, [0]), graph("Gather", shares, [1]))
        differs = graph("Greater", graph("Abs", graph("Sub", ratio, 1.0)), SHAPE_TOLERANCE)
        pixels = _unless(
            graph, differs, pixels, "frames_must_have_the_shape_of_the_training_frames"
        )
        starts = graph("Div", graph("Mul", sides, [crop.top, crop.left]), trained)
        stops = graph(
            "Add", graph("Mul", sides, [crop.bottom, crop.right]), np.subtract(trained, 1)
        )
        return graph("Slice", pixels, starts, graph("Div", stops, trained), [1, 2])

    def _resized(self, graph: Graph, images: str) -> str:
        """Resize by two matrix products, the width first. Bytes are rounded after each."""
        wanted = self.pixel_format
        down, across = self._fixed_matrices() if self.size else self._matrices(graph, images)
        images = graph("MatMul", images, across)
        images = self._rounded(graph, images) if wanted.dtype == "uint8" else images
        images = graph("MatMul", graph("Transpose", images, perm=[0, 1, 3, 2]), down)
        images = graph("Transpose", images, perm=[0, 1, 3, 2])
        if wanted.frame and any(wanted.offset):  # The margins are zero so far, and black is not.
            black = np.array(wanted.offset, float)[None, :, None, None]
            images = graph("Add", images, _margins(graph, down, across, black))
        return self._rounded(graph, images)

    def _fixed_matrices(self) -> list[np.ndarray]:
        assert self.size is not None
        wanted, matrices = self.pixel_format, []
        lengths, sides = (
            [each.stop - each.start for each in wanted.window(*self.size)],
            (wanted.height, wanted.width),
        )
        margins = frame_margins(lengths, wanted.frame, *sides) if wanted.frame else (0, 0)
        for length, side, margin in zip(lengths, sides, margins, strict=True):
            spans, weights = triangle_taps(length, side - 2 * margin)
            matrices.append(np.zeros((length, side)))
            for column, ((start, stop), own) in enumerate(zip(spans, weights, strict=True), margin):
                matrices[-1][start:stop, column] = own[: stop - start] / 2**WEIGHT_BITS
        return matrices

    def _matrices(self, graph: Graph, images: str) -> list[str]:
        """Work out the same from the frames' shape, as the graph runs."""
        wanted, matrices = self.pixel_format, []
        sides = np.array([wanted.height, wanted.width], float)
        lengths, margins = (
            graph("Cast", graph("Slice", graph("Shape", images), [2], [4]), to=_FLOAT),
            graph("Identity", np.zeros(2)),
        )
        if wanted.frame:
            shares = graph("Div", lengths, np.array(wanted.frame, float))
            shares = graph("Div", shares, graph("Max", graph("ReduceMax", shares), 1.0))
            margins = graph(
                "Min",
                graph("Round", graph("Mul", graph("Sub", 1.0, shares), sides / 2)),
                (sides - 1) // 2,
            )
        for axis, side in enumerate(sides):
            length, margin = (graph("Gather", each, axis) for each in (lengths, margins))
            scale = graph("Div", length, graph("Sub", side, graph("Mul", margin, 2.0)))
            centres = graph("Mul", graph("Sub", np.arange(side) + 0.5, margin), scale)
            sources = graph("Unsqueeze", graph("Range", 0.5, length, 1.0), [1])
            gaps = graph(
                "Div", graph("Abs", graph("Sub", sources, centres)), graph("Max", scale, 1.0)
            )
            weights = graph("Relu", graph("Sub", 1.0, gaps))
            inside = graph(
                "Cast",
                graph("And", graph("Greater", centres, 0.0), graph("Less", centres, length)),
                to=_FLOAT,
            )
            matrices.append(
                graph(
                    "Mul",
                    weights,
                    graph("Div", inside, graph("Add", graph("ReduceSum", weights, [0]), 1e-20)),
                )
            )
        return matrices


def _margins(
    graph: Graph, down: str | np.ndarray, across: str | np.ndarray, black: np.ndarray
) -> str | np.ndarray:
    """Give `black` where the resizing matrices put no pixel, and zero elsewhere."""
    if isinstance(down, np.ndarray) and isinstance(across, np.ndarray):
        # OpenCV 4.10 crashes on a sum over a constant.
        return (1 - np.outer(down.sum(axis=0), across.sum(axis=0))) * black
    rows, columns = (graph("ReduceSum", each, [0]) for each in (down, across))
    return graph("Mul", graph("Sub", 1.0, graph("Mul", graph("Transpose", rows), columns)), black)


def _unless(graph: Graph, wrong: str, tensor: str, rule: str) -> str:
    """Pass `tensor` on, or fail in a node that is named for the `rule`. ONNX has no assertion."""
    shapes = graph("Unsqueeze", graph("Shape", tensor), [0])
    index = graph("Squeeze", graph("Cast", wrong, to=TensorProto.INT64))
    return graph("Reshape", tensor, graph("Gather", shapes, index, label=rule))
