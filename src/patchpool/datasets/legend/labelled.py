"""The legend of masks that were drawn as shapes, from the shapes' labels."""

import re
from collections.abc import Sequence

from patchpool.datasets.legend.colours import display_colours
from patchpool.datasets.legend.drawn import DrawnMask
from patchpool.datasets.legend.legend import MOST_CLASSES, Legend, Value
from patchpool.datasets.legend.names import class_names
from patchpool.datasets.legend.values import BLANK, LARGEST, channels
from patchpool.errors import DataError, OptionError
from patchpool.messages import some_of


def _is_value(label: str) -> bool:
    return bool(re.fullmatch(r"0|[1-9][0-9]{0,4}", label)) and int(label) < LARGEST


def drawn_legend(
    masks: Sequence[DrawnMask], classes: Sequence[str] | None, blank: Value | None
) -> Legend:
    """Labels that are all numbers are the classes' values. Names are numbered from 1, in order.

    A background takes the lowest value that is free, which is usually 0.
    """
    labels, look = {label for mask in masks for label in mask.counts}, masks[0].look
    backgrounds = [each for each in labels if each == look.background and not _is_value(each)]
    own = sorted(labels - {*backgrounds, str(blank)})
    if len(own) + len(backgrounds) < 2:
        raise DataError(
            f"the shapes mark only {some_of(own + backgrounds) or 'unlabelled pixels'}, but two "
            "classes are needed. Draw some of the background too or, if every object is "
            "outlined, name what lies round them with `background`"
        )
    if len(own) + len(backgrounds) > MOST_CLASSES:
        raise DataError(f"the shapes mark over {MOST_CLASSES} classes, which is a model's most")
    made_up = not all(map(_is_value, own))
    if made_up and (classes is not None or blank is not None):
        raise OptionError(
            f"`classes` and `unlabelled` go with labels that are numbers, and not {some_of(own)}"
        )
    named = {at if made_up else int(label): label for at, label in enumerate(own, 1)}
    for name in backgrounds:
        named[next(value for value in range(LARGEST) if value not in named and value != blank)] = (
            name
        )
    values = sorted(named)
    usual = [named[value] for value in values]
    given = class_names(classes, lambda value: value if isinstance(value, int) else BLANK)
    shown = map(tuple, channels(display_colours(values)).tolist())
    return Legend(
        given.of(values, list(map(str, values)), usual),
        tuple(values),
        (blank,) if isinstance(blank, int) else (),
        tuple(map(look.colours.get, usual, shown)),
        made_up=made_up,
    )
