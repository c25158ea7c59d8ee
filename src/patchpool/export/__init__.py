"""Models as ONNX files, which run without patchpool."""

import json
import os
from collections.abc import Sequence

from patchpool.errors import OptionError, import_extra
from patchpool.files import PathLike, check_extension, check_writable, replacing
from patchpool.model.model import Model

__all__ = ["export_onnx"]
MAX_FRAME_SIDE = 32_768


def export_onnx(
    model: Model,
    path: PathLike,
    *,
    frame: Sequence[int] | None = None,
    bgr: bool = False,
    heat_map: bool = False,
) -> None:
    """Write `model` as an ONNX file with standard operators only, and its metadata as JSON.

    The input, `pixels`, is frames (N, H, W, C) of any size, in the training data's type. A
    classifier's outputs are `probabilities`, `decision` and `unfamiliar`; a regressor's are
    `values` and `unfamiliar`; a detector's are `score` and `decision`; and a segmenter's are each
    pixel's `probabilities` and `decision`.

    Parameters
    ----------
    model
        A fitted model.
    path
        The file to write. The JSON file has this name, with `.json` added. Older ones are replaced
        only on success.
    frame : (height, width), optional
        Write a plain graph for one float32 frame of this size, which OpenCV can run.
    bgr
        Take colours in OpenCV's order.
    heat_map
        Add the map as a last output.
    """
    import_extra("onnx", "onnx", "Exporting to ONNX")
    from patchpool.export.frames import Frames
    from patchpool.export.network import build_network, metadata

    if frame is not None and not (
        len(frame) == 2 and 0 < min(frame) <= max(frame) <= MAX_FRAME_SIDE
    ):
        raise OptionError(f"`frame` takes a height and a width, of 1 to {MAX_FRAME_SIDE:,} pixels")
    frames = Frames(model.pixel_format, None if frame is None else (frame[0], frame[1]), bgr)
    check_extension(path, "export")
    check_writable(path)
    content = build_network(model, frames, heat_map).SerializeToString()
    with replacing(path) as draft, replacing(f"{os.fsdecode(path)}.json") as beside:
        draft.write_bytes(content)
        beside.write_text(
            json.dumps(metadata(model, frames), indent=1, ensure_ascii=False) + "\n",
            "utf-8",
            "backslashreplace",
        )
