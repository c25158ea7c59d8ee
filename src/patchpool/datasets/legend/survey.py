"""Working out, from all the training masks together, what their values mean."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from patchpool.datasets.legend.colours import (
    NOISE,
    SEVERAL,
    Seen,
    display_colours,
    nearest,
    painted_colours,
)
from patchpool.datasets.legend.drawn import are_drawn
from patchpool.datasets.legend.labelled import drawn_legend
from patchpool.datasets.legend.legend import (
    MOST_CLASSES,
    Form,
    Legend,
    Value,
    shows_shades,
    value_text,
)
from patchpool.datasets.legend.names import SavedNames, class_names, parse_value
from patchpool.datasets.legend.values import (
    BLANK,
    GREY,
    LARGEST,
    LEAST_PATCH,
    MANY_SHADES,
    Values,
    as_masks,
    channels,
    read_runs,
)
from patchpool.errors import DataError
from patchpool.images.entries import Entry
from patchpool.messages import counted, failure_line, percent, some_of
from patchpool.shards import Executor

_SHARD = 16
_MOST_VALUES = 1024  # In one mask. More can only be an error, which need not wait for the rest.
_CLOSE = 16  # Values no farther apart are counted off, not chosen to be seen.
_FORMS = {
    "numbers": "class numbers",
    "palette": "class numbers with a palette",
    "shades": "shades of grey",
    "colours": "colours",
}
_OBJECTS = (
    "the masks seem to number objects, not classes: {name} has {count} values, nearly all on one "
    "object each. Give all objects of a kind the same value, as `mask > 0` does; predictions can "
    "still be counted, with `split_touching`. If the values are classes, name them with `classes`"
)


class MaskSurvey(NamedTuple):
    """The legend, each mask's pixels of each class (N, classes), and its height and width (N, 2).

    The rows of the masks in `failures` are zero.
    """

    legend: Legend
    counts: np.ndarray
    sizes: np.ndarray
    failures: dict[int, str]
    notes: list[str]


class _Tally(NamedTuple):
    """What is kept of one mask. `whole` counts the values that each make one connected region."""

    name: str
    found: Values
    solid: np.ndarray
    whole: int
    shape: tuple[int, int]


def _tally(entries: Sequence[Entry]) -> list[_Tally | str]:
    tallies: list[_Tally | str] = []
    for entry in entries:
        try:
            runs = read_runs(entry)
            counts = runs.values.counts
            whole = np.count_nonzero(runs.pieces() == 1) if len(counts) > 2 else 1
            tallies.append(_Tally(entry.name, runs.values, runs.solid(), int(whole), runs.shape))
        except Exception as error:  # As in `naming`, damage raises errors of every type.
            tallies.append(failure_line(entry.name, error))
    return tallies


def survey_masks(
    masks: Any,
    *,
    classes: Sequence[str] | None = None,
    unlabelled: int | str | None = None,
    executor: Executor,
) -> MaskSurvey:
    """Decode each mask once, and keep only its values and their counts.

    `classes` names the values in rising order, or as VALUE=NAME. `unlabelled` is a number, or a
    colour such as "#000000", that means no label.
    """
    masks, blank = as_masks(masks), parse_value(unlabelled, "`unlabelled`")
    if are_drawn(masks):
        return _survey_drawn(masks, classes, blank)
    shards = [masks[at : at + _SHARD].tolist() for at in range(0, len(masks), _SHARD)]
    tallies, failures = dict[int, _Tally](), dict[int, str]()
    with closing(executor.stream(_tally, shards, label="Reading masks")) as results:
        for at, tally in enumerate(each for shard in results for each in shard):
            if isinstance(tally, str):
                failures[at] = tally
                continue
            tallies[at] = tally
            if len(tally.found.counts) > _MOST_VALUES:
                break
    if not tallies:
        raise DataError(f"no mask can be used. {failures[0]}")
    legend = _legend(list(tallies.values()), classes, blank)
    counts, sizes = np.zeros((len(masks), 256), np.int64), np.zeros((len(masks), 2), np.int64)
    for at, tally in tallies.items():
        try:
            own = legend.classes_of(tally.found, tally.solid.copy)
        except DataError as error:
            failures[at] = failure_line(tally.name, error)
            continue
        counts[at], sizes[at] = np.bincount(own, tally.found.counts, 256), tally.shape
    notes = _notes(legend, counts.sum(axis=0), list(tallies.values()))
    counts = counts[:, : len(legend.names)].copy()
    return MaskSurvey(legend, counts, sizes, dict(sorted(failures.items())), notes)


def _survey_drawn(masks: Any, classes: Sequence[str] | None, blank: Value | None) -> MaskSurvey:
    legend = drawn_legend(masks, classes, blank)
    counts = np.zeros((len(masks), 256), np.int64)
    for row, mask in zip(counts, masks, strict=True):
        np.add.at(row, legend.classes_named(mask.counts), list(mask.counts.values()))
    counts, sizes = counts[:, : len(legend.names)].copy(), np.array([mask.shape for mask in masks])
    note = f"Shares of the {counts.sum():,} labelled pixels: {_shares(legend, counts.sum(axis=0))}."
    return MaskSurvey(legend, counts, sizes, {}, [note])


def _seen(tallies: list[_Tally], columns: list[Any]) -> Seen:
    """Gather a column of values from each mask."""
    every = np.concatenate(columns)
    counts = np.concatenate([tally.found.counts for tally in tallies])[every != BLANK]
    solid = np.concatenate([tally.solid for tally in tallies])[every != BLANK]
    values, places = np.unique(every[every != BLANK], return_inverse=True)
    peaks = np.zeros(len(values), np.int64)
    np.maximum.at(peaks, places, counts)
    return Seen(values, np.bincount(places, counts), peaks, np.bincount(places, solid) > 0)


def _palette(tallies: list[_Tally]) -> dict[int, int] | None:
    """Give each index's colour, or None if the masks' palettes must be read by their colours.

    A program that saves colours in few bytes makes up another palette for each file.
    """
    indexed = [tally.found for tally in tallies if tally.found.indexed]
    if any(tally.found.numbers is None for tally in tallies):
        return None
    if indexed and all(shows_shades(np.asarray(found.colours)) for found in indexed):
        return None
    shown = defaultdict(set)
    for found in indexed:
        for number, colour in np.c_[found.numbers, found.colours].tolist():
            shown[number].add(colour)
    if any(len(colours) > 1 for colours in shown.values()):
        return None
    return {number: colours.pop() for number, colours in shown.items()}


def _is_blurred(seen: Seen) -> bool:
    """Whether greys that fill no patch are blends or specks, and not small classes."""
    values, totals, peaks, solid = seen
    between = (values > 0) & (values < 255)
    soft = between & ~solid & (totals < totals.sum() / 10)
    if values[-1] > 255 or not soft.any() or soft.sum() < between.sum() / 2:
        return False
    bright = np.count_nonzero(soft & (values >= 64))
    if values[-1] < 255:
        return bool(bright >= SEVERAL)
    specks = peaks[between].max() < LEAST_PATCH and totals[-1] < totals[0]
    return bool(bright or (specks and totals[between].sum() < totals[-1] / 100))


def _values(tallies: list[_Tally]) -> tuple[Form, list[int], dict[int, int], bool]:
    """Give the masks' form, their values, the colours of any that have one, and any blurring."""
    palette, lossy = _palette(tallies), any(tally.found.lossy for tally in tallies)
    if palette is None and (deep := [t.name for t in tallies if t.found.colours is None]):
        other = next(t.name for t in tallies if t.found.numbers is None or t.found.indexed)
        raise DataError(f"{deep[0]} holds class numbers, but {other} holds colours; use one form")
    columns = [t.found.colours if palette is None else t.found.numbers for t in tallies]
    seen = _seen(tallies, columns)
    if not len(seen.values):
        raise DataError("no pixel of any mask has a label")
    if palette is not None or not (seen.values % GREY).any():
        seen = seen if palette is not None else seen._replace(values=seen.values // GREY)
        values = seen.values.tolist()
        if palette or values[-1] > 255 or not (lossy or _is_blurred(seen)):
            steps = np.diff([0, *(value for value in values if value)])
            spaced = 0 < values[-1] <= 255 and steps.min() > _CLOSE
            form: Form = "shades" if spaced else "numbers"
            return "palette" if palette and values[-1] < 256 else form, values, palette or {}, False
        seen = seen._replace(values=seen.values * GREY)
    kept = painted_colours(seen, lossy)
    if len(seen.values) > MANY_SHADES:
        _refuse_photographs(seen, kept, max(tallies, key=lambda t: len(t.found.counts)).name)
    blurred = len(kept) < len(seen.values)
    if not any(colour % GREY for colour in kept):
        return "shades", [colour // GREY for colour in kept], {}, blurred
    return "colours", kept, dict(zip(kept, kept, strict=True)), blurred


def _refuse_photographs(seen: Seen, kept: list[int], name: str) -> None:
    """Refuse those on a plain ground, which are flat enough to pass one by one."""
    if len(kept) > MOST_CLASSES:
        return
    far = seen.totals[nearest(seen.values, np.array(kept or [0]))[1] > NOISE].sum()
    figures = seen.totals.sum() - seen.totals.max()
    if not kept or far > seen.totals.sum() / 5 or (far > figures / 2 and kept != [0, 255 * GREY]):
        raise DataError(
            f"masks such as {name} look like photographs or maps of probability. A mask is made "
            "of flat patches, with one value or colour for each class"
        )


def _refuse_objects(tallies: list[_Tally], values: list[int]) -> None:
    """Refuse masks that give each object a value of its own.

    An organ is one region too, but organs are few, and are not counted off afresh in each mask.
    """
    several = [tally for tally in tallies if len(tally.found.counts) > 2]
    sizes = np.array([len(tally.found.counts) for tally in several])
    if not several or sum(tally.whole for tally in several) < 0.8 * (sizes - 1).sum():
        return
    numbers = [tally.found.numbers for tally in several]
    counted_off = np.mean([own is not None and own[-1] == len(own) - 1 for own in numbers]) > 0.7
    varied = counted_off and sizes.max() > 5 and len(set(sizes)) >= min(3, max(len(sizes), 2))
    if varied or (np.median(sizes) > 20 and len(values) > 20) or len(values) > MOST_CLASSES + 1:
        raise DataError(_OBJECTS.format(name=several[sizes.argmax()].name, count=sizes.max()))


def _legend(tallies: list[_Tally], classes: Sequence[str] | None, blank: Value | None) -> Legend:
    form, values, colours, blurred = _values(tallies)

    def own(value: Value) -> int:
        """Find a value that the user gave among those of the masks."""
        colour = value * GREY if isinstance(value, int) else int.from_bytes(bytes(value))
        if form == "colours" or form == "shades":
            scale = GREY if form == "shades" else 1
            if colour >= 2**24 or colour % scale:
                return BLANK
            (at,), (distance,) = nearest(np.array([colour]), np.multiply(values, scale))
            return values[at] if blurred and distance <= NOISE else colour // scale
        if isinstance(value, int):
            return value
        indices = (index for index, shown in colours.items() if shown == colour)
        return next(indices, BLANK if colour % GREY or colours else colour // GREY)

    def public(value: int) -> Value:
        return _rgb(value) if form == "colours" else value

    voids = {255, LARGEST} if form in ("numbers", "palette") else set()
    if isinstance(saved := classes, SavedNames):
        classes = saved.fitting(set(values), own) or saved.fitting(set(values) - voids, own)
    if not blurred and (classes is None or len(values) > MOST_CLASSES + 1):
        _refuse_objects(tallies, values)
    unlabelled = [] if blank is None else [own(blank)]
    if blank is not None and (BLANK in unlabelled or (form == "palette" and unlabelled[0] > 255)):
        found = some_of([value_text(public(value)) for value in values], 12)
        raise DataError(f"`unlabelled` is {value_text(blank)}, but the masks hold {found}")
    given = class_names(classes, own)
    top = values[-1]
    is_void = top in voids and values != [0, top]
    if is_void and top not in unlabelled and top not in given.by_value:
        unlabelled.append(top)
    values = [value for value in values if value not in unlabelled]
    texts = [value_text(public(value)) for value in values]
    _check_count(texts, tallies)
    plain = ["background", "foreground"] if values in ([0, 255], [0, LARGEST]) else texts
    names = given.of(values, texts, texts if form == "colours" else plain)
    shown = display_colours(values)
    if all(value in colours for value in values) and len({*map(colours.get, values)}) > 1:
        shown = [colours[value] for value in values]
    listed = (tuple(map(public, each)) for each in (values, unlabelled))
    return Legend(names, next(listed), next(listed), tuple(map(_rgb, shown)), form, blurred)


def _rgb(colour: int) -> tuple[int, int, int]:
    red, green, blue = channels(colour).tolist()
    return red, green, blue


def _check_count(texts: list[str], tallies: list[_Tally]) -> None:
    if len(texts) > MOST_CLASSES:
        name = max(tallies, key=lambda tally: len(tally.found.counts)).name
        raise DataError(
            f"masks such as {name} hold {len(texts):,} different values between them, but a model "
            f"has at most {MOST_CLASSES} classes"
        )
    if len(texts) < 2:
        advice = "Label some of the background too, with a value of its own"
        if any(tally.found.lossy for tally in tallies):
            advice = "JPEG blurs close values into one, so save class numbers as PNG"
        found = f"every labelled pixel is {texts[0]}" if texts else "no pixel has a label"
        raise DataError(
            f"{found} in masks such as {tallies[0].name}, but at least two classes are needed. "
            + advice
        )


def _shares(legend: Legend, totals: np.ndarray) -> str:
    return ", ".join(
        f"{name}{'' if name == value_text(value) else f' ({value_text(value)})'} {percent(share)}"
        for name, value, share in zip(
            legend.names, legend.values, totals / max(totals.sum(), 1), strict=False
        )
    )


def _notes(legend: Legend, totals: np.ndarray, tallies: list[_Tally]) -> list[str]:
    labelled, blank = totals[:-1].sum(), totals[-1]
    notes = [
        f"Read {counted(len(tallies), 'mask')} as {_FORMS[legend.form]}. Shares of the labelled "
        f"pixels: {_shares(legend, totals[:-1])}."
    ]
    if legend.blurred:
        doubtful = len(legend.values + legend.unlabelled) > 2
        notes.append(
            "Other values, at blurred edges or in specks, count as the nearest class"
            + ", or as unlabelled if none is near" * doubtful
            + "."
        )
    marks = list(map(value_text, legend.unlabelled))
    columns = (t.found.colours if t.found.numbers is None else t.found.numbers for t in tallies)
    marks += ["transparent, negative or NaN"] * any(BLANK in np.asarray(own) for own in columns)
    if blank or marks:
        which = f" ({'; '.join(marks)})" * bool(marks)
        share = percent(blank / max(labelled + blank, 1))
        notes.append(f"{share} of the pixels are unlabelled{which}.")
    if legend.values == (0, 1) and 255 in legend.unlabelled:
        held = [set(np.asarray(tally.found.numbers).tolist()) for tally in tallies]
        if {0, 255} in held and not any(own >= {1, 255} for own in held):
            notes.append(
                "No mask holds both 1 and 255. If both mark the same class, save all the masks "
                "with one of them."
            )
    return notes
