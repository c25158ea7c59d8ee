"""What a scan is asked to do."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from patchpool.images.windows import Pair


class Request(NamedTuple):
    """The arguments of `scan_scene`. `measuring` holds the options for objects that were given."""

    image: Path
    picture: Path
    table: Path
    objects: Path | None
    tile: Pair | None
    stride: Pair | None
    min_confidence: float
    input_range: Sequence[float] | None
    colours: Mapping[Any, str]
    probability_band: bool
    any_resolution: bool
    measuring: dict[str, Any]

    @property
    def is_png(self) -> bool:
        """Whether the map is a PNG, and not a TIFF."""
        return self.picture.suffix.lower() == ".png"
