"""The triangle code and its 4×4 maxima in PyTorch and ONNX Runtime, and a float64 oracle.

A squared distance can be had in two ways. *Folded* filters the raw image with atoms that hold the
whitening. *Whitened* multiplies the atoms by the whitened patches, which are needed for their
lengths anyway.
"""

from collections.abc import Callable

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto
from scipy.spatial.distance import cdist
from torch.nn import functional

from patchpool.export.cells import nearness, patch_gains, pool_cells, squared_lengths
from patchpool.export.graph import Graph, as_model, tensor_type
from patchpool.features.bank import Bank
from patchpool.features.geometry import cell_spans
from patchpool.features.winograd import PATCH
from peers.timing import onnx_run

GRID = 4
FORMS = ("folded", "whitened")
LAYOUTS = {"NCHW": torch.contiguous_format, "NHWC": torch.channels_last}

Encode = Callable[[np.ndarray], np.ndarray]


def oracle(bank: Bank, image: np.ndarray) -> np.ndarray:
    """Encode one image by the definition, in float64."""
    windows = sliding_window_view(image.astype(float), bank.atoms.shape[1:])
    patches = windows.reshape(-1, bank.atoms[0].size)
    patches = patches - patches.mean(axis=1, keepdims=True)
    patches /= np.sqrt(patches.var(axis=1, keepdims=True) + bank.variance_floor)
    distances = cdist(patches @ bank.whitening, bank.atoms.reshape(len(bank.atoms), -1))
    codes = (distances.mean(axis=1, keepdims=True) - distances).clip(0)
    codes = codes.reshape(*windows.shape[:2], -1)
    (tops, height), (lefts, width) = (cell_spans(side, 0, GRID) for side in image.shape[:2])
    cells = [codes[y : y + height, x : x + width].max(axis=(0, 1)) for y in tops for x in lefts]
    return np.stack(cells, axis=1).ravel()


def _kernels(bank: Bank) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The whitening and the folded atoms as kernels, and the atoms' squared lengths."""
    whitening = (bank.whitening @ bank.centring()).reshape(-1, *bank.atoms.shape[1:])
    lengths = np.square(bank.atoms).sum(axis=(1, 2, 3))
    return whitening.transpose(0, 3, 1, 2), bank.filters()[:, 0].transpose(0, 3, 1, 2), lengths


def torch_encoder(
    bank: Bank, size: tuple[int, int], form: str, layout: str, *, compiled: bool
) -> Encode:
    """Encode with PyTorch. A compiled encoder takes batches of any size from 2."""

    def kernel(array: np.ndarray) -> torch.Tensor:
        return torch.tensor(array, dtype=torch.float32).contiguous(memory_format=LAYOUTS[layout])

    whitening, folded, lengths = _kernels(bank)
    atoms = np.c_[-2 * bank.atoms.reshape(len(lengths), -1), np.ones(len(lengths))]
    whitening, folded, atoms = kernel(whitening), kernel(folded), kernel(atoms[:, :, None, None])
    lengths = torch.tensor(lengths)
    spans = [cell_spans(side, 0, GRID) for side in size]
    window = [side for _, side in spans]
    steps = [int(starts[1]) for starts, _ in spans]
    is_even = all(len(set(np.diff(starts))) == 1 for starts, _ in spans)
    corners = [(y, x) for y in spans[0][0].tolist() for x in spans[1][0].tolist()]

    def encode(pixels: torch.Tensor) -> torch.Tensor:
        images = pixels.permute(0, 3, 1, 2).to(torch.float32, memory_format=LAYOUTS[layout]) - 128
        mean = functional.avg_pool2d(images.mean(1, keepdim=True), PATCH, 1)
        square = functional.avg_pool2d(images.square().mean(1, keepdim=True), PATCH, 1)
        gains = (square - mean.square() + bank.variance_floor).rsqrt()
        whitened = functional.conv2d(images, whitening).mul_(gains)
        norms = whitened.square().sum(1, keepdim=True)
        if form == "folded":
            squared = functional.conv2d(images, folded).mul_(gains).add_(norms)
            squared.add_(lengths[:, None, None])
        else:
            terms = torch.cat([whitened, norms], 1).contiguous(memory_format=LAYOUTS[layout])
            squared = functional.conv2d(terms, atoms, lengths)
        distances = squared.relu_().sqrt_()
        codes = torch.sub(distances.mean(1, keepdim=True), distances, out=distances)
        if is_even:
            cells = functional.max_pool2d(codes, window, steps)
        else:
            parts = [codes[:, :, y : y + window[0], x : x + window[1]] for y, x in corners]
            cells = torch.stack([part.amax((2, 3)) for part in parts], 2)
        return cells.relu_().flatten(1)

    function = torch.compile(encode) if compiled else encode

    @torch.no_grad()
    def run(pixels: np.ndarray) -> np.ndarray:
        tensor = torch.from_numpy(pixels)
        if compiled:
            torch._dynamo.mark_dynamic(tensor, 0)
        return function(tensor).numpy()

    return run


def onnx_encoder(bank: Bank, size: tuple[int, int], form: str, threads: int) -> Encode:
    """Encode with ONNX Runtime, which chooses its own memory format."""
    graph = Graph("encoder")
    images = graph("Transpose", graph("Cast", "pixels", to=TensorProto.FLOAT), perm=[0, 3, 1, 2])
    images = graph("Sub", images, 128.0)
    if form == "folded":
        whitening, folded, lengths = _kernels(bank)
        gains = patch_gains(graph, images, bank.variance_floor, bank.atoms.shape[3])
        norms = squared_lengths(graph, graph("Mul", graph("Conv", images, whitening), gains))
        squared = graph("Add", graph("Mul", graph("Conv", images, folded), gains), norms)
        distances = graph("Sqrt", graph("Relu", graph("Add", squared, lengths[:, None, None])))
        codes = graph("Sub", graph("ReduceMean", distances, axes=[1]), distances)
    else:
        codes = nearness(graph, bank, images)
    cells = pool_cells(graph, codes, "MaxPool", [cell_spans(side, 0, GRID) for side in size])
    features = graph("Flatten", graph("Relu", cells))
    finished = graph.finish(
        [tensor_type("pixels", "uint8", ("N", *size, bank.atoms.shape[3]))],
        [tensor_type(features, "float32", ("N", None))],
    )
    run = onnx_run(as_model(finished).SerializeToString(), threads)
    return lambda pixels: run(pixels)[0]
