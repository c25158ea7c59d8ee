"""The size of tile that shows a model the ground at the scale that it learned."""

import numpy as np

from patchpool import progress
from patchpool.errors import DataError
from patchpool.model.model import Model
from patchpool.scenes.tiling import Pair, checked_pair

_ALIKE = 1.05  # Scales within this factor are one, as across a UTM zone.
_COARSEST = 1.25  # Enlarging restores no detail, and beyond this the answers suffer.


def scaled_tile(model: Model, resolution: tuple[float, float] | None, asked: Pair | None) -> Pair:
    """Give the tile for a scene whose pixels are `resolution` metres high and wide.

    Tiles are resized as any image is, so choosing their size resamples the scene.
    """
    native = checked_pair("tile", model.record.native_size)
    learned = model.pixel_format.ground_resolution
    if learned and not (resolution or asked):
        progress.note(
            f"The scene states no scale, so its pixels are taken to be {_metres(learned)}"
        )
    if resolution is None or learned is None:
        return asked or native
    coarser = np.divide(resolution, learned)
    if _are_alike(coarser):
        return asked or native
    height, width = np.rint(native / coarser).clip(1).astype(int).tolist()
    scales = f"pixels are {_metres(resolution)}, and the model learned from {_metres(learned)}"
    # What counts is the detail that was left at the working size.
    working = model.pixel_format.height, model.pixel_format.width
    lacks_detail = (np.minimum(native, working) / (height, width)).max() > _COARSEST
    if asked:
        if (
            lacks_detail
            or model.pixel_format.frame
            or not _are_alike(np.divide(asked, (height, width)))
        ):
            progress.warn(f"The scene's {scales}, so its answers may be wrong")
        return asked
    if model.pixel_format.frame:
        raise DataError(f"its {scales}, at their own size. Resample the scene to that")
    if lacks_detail:
        raise DataError(
            f"its {scales}. Train on images as coarse as the scene or, to enlarge it all the "
            f"same, pass `tile` {height}x{width}"
        )
    progress.note(f"The scene's {scales}, so each tile of {height}x{width} pixels is resampled")
    return height, width


def _are_alike(ratios: np.ndarray) -> bool:
    return bool(np.abs(np.log(ratios)).max() <= np.log(_ALIKE))


def _metres(resolution: tuple[float, float]) -> str:
    return " by ".join(dict.fromkeys(f"{float(f'{side:.3g}'):g}" for side in resolution)) + " m"
