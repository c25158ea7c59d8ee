"""Reading a mask as classes, and writing classes as a mask."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Literal, Self

import msgspec
import numpy as np
from PIL import Image

from patchpool.datasets.legend.colours import NOISE, SEVERAL, nearest
from patchpool.datasets.legend.drawn import DrawnMask
from patchpool.datasets.legend.values import (
    BLANK,
    GREY,
    LARGEST,
    LEAST_PATCH,
    Values,
    packed,
    read_runs,
)
from patchpool.errors import DataError
from patchpool.images.entries import Entry
from patchpool.messages import naming, some_of

UNLABELLED = 255
MOST_CLASSES = 255
_UNKNOWN = -1
_UNLABELLED_COLOUR = (224, 224, 192)  # As in Pascal VOC.

Form = Literal["numbers", "palette", "shades", "colours"]
_Colour = tuple[int, ...]
# Bounds are checked by hand: msgspec crashes on a union of a bounded int and a fixed tuple.
Value = int | _Colour


def _is_colour(value: Value) -> bool:
    return isinstance(value, tuple) and len(value) == 3 and 0 <= min(value) <= max(value) <= 255


def value_text(value: Value) -> str:
    """Spell a number, or a colour as #rrggbb."""
    return str(value) if isinstance(value, int) else f"#{bytes(value).hex()}"


@dataclass(frozen=True)
class Legend:
    """The classes, and the number or the RGB colour that each has in masks.

    Attributes
    ----------
    values, unlabelled
        Each class's value, and those that mean no label. Transparent, negative and NaN pixels
        have none either, nor has 255 or 65535 beside class numbers.
    palette
        Each class's colour for display.
    form
        Class "numbers" are exact, and may come with a "palette". Far-apart "shades" of grey, such
        as 0 and 255, and "colours" may blend at their edges.
    blurred
        Whether they did so in training.
    made_up
        Whether the classes came as names alone, so that their values mean nothing to the user.
    """

    names: tuple[str, ...]
    values: tuple[Value, ...]
    unlabelled: tuple[Value, ...]
    palette: tuple[_Colour, ...]
    form: Form = "numbers"
    blurred: bool = False
    made_up: bool = False

    def __post_init__(self) -> None:
        count, every = len(self.names), self.values + self.unlabelled
        if not 2 <= count <= MOST_CLASSES or {len(self.values), len(self.palette)} != {count}:
            raise ValueError("a legend needs 2 to 255 classes, each with a value and a colour")
        if len(set(self.names)) < count or len(set(every)) < len(every):
            raise ValueError("a legend repeats a name or a value")
        top = LARGEST if self.form == "numbers" else 255
        are_numbers = all(isinstance(value, int) and 0 <= value <= top for value in every)
        if not (all(map(_is_colour, every)) if self.form == "colours" else are_numbers):
            raise ValueError(f"a legend's values are not all {self.form}")
        if not all(map(_is_colour, self.palette)):
            raise ValueError("a legend's palette is not all colours")

    @property
    def colours(self) -> np.ndarray:
        """Each class's colour for display, as uint8 (classes, 3)."""
        return np.array(self.palette, np.uint8)

    def record(self) -> dict[str, Any]:
        """Give it as plain JSON."""
        return msgspec.json.decode(msgspec.json.encode(self))

    @classmethod
    def load(cls, record: Any) -> Self:
        """Rebuild it from a `record`, or raise ValueError."""
        try:
            return msgspec.convert(record, cls)
        except msgspec.ValidationError as error:
            raise ValueError(f"its legend is damaged: {error}") from error

    def read(self, entry: Entry, shape: tuple[int, int] | None = None) -> np.ndarray:
        """Read a mask as uint8 classes (H, W), with UNLABELLED. `shape` is its image's."""
        with naming(entry.name):
            mask = entry if isinstance(entry, DrawnMask) else read_runs(entry)
            if shape is not None and mask.shape != tuple(shape):
                raise DataError(
                    f"it is {mask.shape[1]}×{mask.shape[0]} pixels, but its image is "
                    f"{shape[1]}×{shape[0]}. A mask must have its image's size"
                )
            if isinstance(mask, DrawnMask):
                return mask.painted(self.classes_named(mask.counts))
            return mask.painted(self.classes_of(mask.values, mask.solid))

    def classes_named(self, labels: Collection[str]) -> list[int]:
        """Give the class of each shape's label: its name, or else the number that it was given."""
        table = {} if self.made_up else _places(map(value_text, self.values))
        table |= dict.fromkeys(map(value_text, self.unlabelled), UNLABELLED)
        table |= _places(self.names)
        if unknown := [label for label in labels if label not in table]:
            raise DataError(
                f"it marks {some_of(unknown)}, but the classes are {some_of(self.names, 12)}"
            )
        return [table[label] for label in labels]

    def classes_of(self, found: Values, solid: Callable[[], np.ndarray]) -> np.ndarray:
        """Give the class of each of a mask's values. `solid()` marks those that fill patches."""
        numbers, colours = found.numbers, found.colours
        if self.form in ("numbers", "palette"):
            classes = self._by_number(found)
        elif colours is None:
            classes = np.full(len(found.counts), _UNKNOWN)
        elif self.values == (0, 255) and _is_among(numbers, 0, 1) and _is_among(colours, 0, GREY):
            classes = np.where(colours == BLANK, UNLABELLED, colours > 0)
            classes = self._by_colour(found, colours, solid) if found.lossy else classes
        else:
            classes = self._by_colour(found, colours, solid)
        if (unknown := classes == _UNKNOWN).any():
            if numbers is None or (colours is not None and self.form == "colours"):
                texts = [f"#{colour:06x}" for colour in np.asarray(colours)[unknown].tolist()]
            else:
                texts = list(map(str, numbers[unknown].tolist()))
            known = some_of(list(map(value_text, self.values)), 8)
            raise DataError(f"it holds {some_of(texts)}, but the classes have the values {known}")
        return classes.astype(np.uint8)

    def _by_number(self, found: Values) -> np.ndarray:
        numbers, colours = found.numbers, found.colours
        table = dict.fromkeys((255, LARGEST, *self.unlabelled), UNLABELLED) | _places(self.values)
        plain = _look_up(numbers, table, len(found.counts))
        shown = _places(packed(self.palette).tolist())
        by_colour = _look_up(colours, shown if len(shown) == len(self.names) else {}, len(plain))
        readings = [plain, by_colour]
        if found.indexed and colours is not None:
            # An editor may reorder a palette, or give one to a grey image.
            if self.form == "numbers" and shows_shades(colours):
                readings.insert(0, _look_up(colours // GREY, table, len(plain)))
            elif self.form == "palette" and (plain != UNLABELLED).all():
                readings.reverse()
        is_binary = self.values == (0, 1) and 255 not in self.unlabelled
        if is_binary and numbers is not None and numbers.tolist() == [0, 255]:
            return np.array([0, _UNKNOWN])  # There, 255 more likely marks the objects.
        return next((each for each in readings if (each != _UNKNOWN).all()), plain)

    def _by_colour(
        self, found: Values, colours: np.ndarray, solid: Callable[[], np.ndarray]
    ) -> np.ndarray:
        every = np.array(self.values + self.unlabelled)
        anchors = packed(every) if self.form == "colours" else every * GREY
        at, distances = nearest(colours, anchors)
        classes = np.where((at < len(self.values)) & (colours != BLANK), at, UNLABELLED)
        if not (strays := (distances > 0) & (colours != BLANK)).any():
            return classes
        far = strays & (distances > NOISE)
        if len(anchors) > 2:  # A blend of two colours may be nearest to a third.
            classes[far] = UNLABELLED
        if self.blurred or found.lossy or np.count_nonzero(strays & ~solid()) >= SEVERAL:
            classes[far & solid()] = _UNKNOWN
        else:
            classes[strays & (found.counts >= LEAST_PATCH)] = _UNKNOWN
        return classes

    def as_values(self, class_map: np.ndarray) -> np.ndarray:
        """Give each pixel its class's number, or its colour on a new last axis.

        An UNLABELLED pixel gets a value that means so, which is -1 if no other does.
        """
        values, blank = np.array(self.values), self._blank()
        if blank is None and (class_map == UNLABELLED).any():
            table = np.full((256, *values.shape[1:]), BLANK, np.int32)
        else:
            dtype = np.min_scalar_type(max(values.max(), np.max(blank or 0)))
            table = np.full((256, *values.shape[1:]), blank or 0, dtype)
        table[: len(values)] = values
        return table.take(class_map, axis=0)

    def _blank(self) -> Value | None:
        if self.unlabelled or self.form in ("shades", "colours"):
            return next(iter(self.unlabelled), None)
        usual = 255 if np.max(self.values) <= 255 else LARGEST
        return None if usual in self.values else usual

    def picture(self, class_map: np.ndarray) -> Image.Image:
        """Draw classes (H, W) as the training masks would, ready to be saved as a PNG."""
        pixels = self.as_values(class_map)
        if pixels.dtype.kind == "i":
            if pixels.max() > 255:
                raise DataError("no value is left for unlabelled pixels")
            opacity = np.where(class_map == UNLABELLED, 0, 255)
            return Image.fromarray(np.dstack([pixels.clip(0), opacity]).astype(np.uint8))
        picture = Image.fromarray(pixels)
        if self.form in ("numbers", "palette") and pixels.dtype == np.uint8:
            palette = np.full((256, 3), _UNLABELLED_COLOUR, np.uint8)
            palette[list(self.values)] = self.colours
            picture.putpalette(palette.tobytes())
        return picture


def shows_shades(colours: np.ndarray) -> bool:
    """Whether a palette's colours are distinct greys, which then say more than their places do."""
    shown = colours[colours != BLANK]
    return not (shown % GREY).any() and len(set(shown.tolist())) == len(shown)


def _is_among(values: np.ndarray | None, *wanted: int) -> bool:
    return values is not None and set(values.tolist()) <= {BLANK, *wanted}


def _places(values: Any) -> dict[Any, int]:
    return {value: at for at, value in enumerate(values)}


def _look_up(values: np.ndarray | None, table: dict[Any, int], count: int) -> np.ndarray:
    if values is None:
        return np.full(count, _UNKNOWN)
    return np.array([table.get(v, _UNKNOWN) if v != BLANK else UNLABELLED for v in values.tolist()])
