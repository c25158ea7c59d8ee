"""Models as ONNX files, which run without patchpool."""

from patchpool.errors import import_extra
from patchpool.files import PathLike, check_writable, replacing
from patchpool.model.model import Model

__all__ = ["export_onnx"]


def export_onnx(model: Model, path: PathLike) -> None:
    """Write `model` as an ONNX file with standard operators only.

    The input, `pixels`, is (N, H, W, C) at the working size, in the training data's type. A
    classifier's outputs are `probabilities`, `decision` and `unfamiliar`; a regressor's are
    `values` and `unfamiliar`.

    Parameters
    ----------
    model
        A fitted model.
    path
        The file to write. An older one is replaced only on success.
    """
    import_extra("onnx", "onnx", "Exporting to ONNX")
    from patchpool.export.network import build_network

    check_writable(path)
    content = build_network(model).SerializeToString()
    with replacing(path) as draft:
        draft.write_bytes(content)
