"""Flags that commands share. One that is left out is None, which means "choose for me"."""

import functools
import re
from collections.abc import Callable
from typing import Any

import click

from patchpool.cli.help import Sectioned
from patchpool.training.options import CLASS_WEIGHTS, POOLINGS, PRESETS, SYMMETRY_NAMES

Command = Callable[..., None]
Decorator = Callable[[Command], Command]
Values = dict[str, Any]
Range = tuple[float, float] | None


def flag(name: str, metavar: str | None, kind: Any, help: str, **more: Any) -> Decorator:
    """Declare an option that takes a value."""
    return click.option(name, metavar=metavar, type=kind, help=help, **more)


def switch(name: str, help: str) -> Decorator:
    """Declare an option that takes none."""
    return click.option(name, is_flag=True, help=help)


def output(metavar: str, help: str, *, required: bool = True) -> Decorator:
    """Declare `-o`."""
    return click.option("-o", "--output", metavar=metavar, required=required, help=help)


def _gathered(parameter: str, *options: Decorator) -> Decorator:
    """Declare several options, and pass the values given as one dict, named `parameter`."""

    def declare(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    names = [each.name for each in click.command()(declare(lambda: None)).params]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def gathering(**values: Any) -> None:
            own = {name: values.pop(str(name)) for name in names}
            given = {name: value for name, value in own.items() if value is not None}
            command(**values, **{parameter: given})

        return declare(gathering)

    return decorate


def _band_numbers(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(number) for number in text.split(","))
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a list of band numbers, such as 4,3,2."
        ) from None


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def sides(text: str) -> tuple[int, int]:
    """Read a side, or a height and a width."""
    if not (match := re.fullmatch(r"(\d+)(?:[x×](\d+))?", text.strip(), re.IGNORECASE)):
        raise click.BadParameter(
            f"{text!r} is not a side such as 64, or a height and width such as 48x64."
        )
    return int(match[1]), int(match[2] or match[1])


model = click.argument("model_path", metavar="MODEL")
json = switch("--json", "Print the result as JSON.")
seed = flag("--seed", "N", int, "Seed for every random choice.  [default: 0]")
input_range = flag(
    "--input-range", "LOW HIGH", float, "The range of pixel values, such as 0 4095.", nargs=2
)
skip_unreadable = switch("--skip-unreadable", "Leave out images that cannot be used.")
good = flag(
    "--good", "CLASS", str, "A class whose images are normal. Repeat it for each.", multiple=True
)
min_confidence = flag(
    "--min-confidence", "P", float, 'Answer "unknown" below this probability.', default=0.0
)

# The arguments of `open_executor`.
resources = _gathered(
    "resources",
    flag("--threads", "N", int, "Threads to use.  [default: all cores]"),
    flag("--memory", "SIZE", str, "Memory to stay within, such as 4GB."),
    flag("--work-dir", "FOLDER", str, "Where scratch files go; lets a stopped run resume."),
    flag("--scheduler", "ADDRESS", str, "Run on the Dask cluster at this address."),
)

_FINDING = (
    flag("--images", "FOLDER", str, "Where a table's images are."),
    flag("--path-column", "NAME", str, "The table's column of paths."),
    flag("--exclude", "PATTERN", str, "Leave out files, such as '*_old.png'.", multiple=True),
    flag("--zip-encoding", "NAME", str, "The encoding of a zip's names, such as cp932."),
)
# The arguments of `find_images`, and of `read_dataset`.
finding = _gathered("finding", *_FINDING)
reading = _gathered(
    "reading",
    flag("--label-from", "REGEX", str, "Take labels from file names, such as '^([a-z]+)_'."),
    flag("--group-from", "REGEX", str, "Take groups, such as patients, from file names."),
    flag("--label-column", "NAME", str, "The table's column of labels."),
    flag("--group-column", "NAME", str, "The table's column of groups."),
    flag("--split-column", "NAME", str, "The table's column of splits, or none."),
    *_FINDING,
    switch("--keep-masks", "Use files that look like masks as images too."),
    switch("--regression", "The labels are numbers to predict, not classes."),
    switch("--tags", "Each image has any number of tags, which a table gives."),
)


def drawing(command: Command) -> Command:
    """Add the flags for shapes to the `reading` of a command that may serve a segmenter."""

    @functools.wraps(command)
    def merging(*, reading: Values, shapes: Values, **values: Any) -> None:
        command(reading=reading | shapes, **values)

    return _gathered(
        "shapes",
        flag(
            "--polygons",
            "FILE",
            str,
            "Shapes drawn on DATA: GeoJSON, .shp, .gpkg, COCO or LabelMe.",
        ),
        flag(
            "--background", "CLASS", str, "The class of all that lies outside the shapes, or none."
        ),
    )(merging)


_preset = flag(
    "--preset", None, click.Choice(PRESETS), "Trades speed against accuracy.  [default: auto]"
)
_size = flag("--size", "PX", int, "The longer side that images are resized to.")
_bands = flag("--bands", "4,3,2", _band_numbers, "Use only these bands, counted from 1.")
_crop = flag("--crop", "LEFT TOP RIGHT BOTTOM", int, "Use only this region of each frame.", nargs=4)
# The fields of `Options`.
training = _gathered(
    "training",
    _preset,
    flag("--atoms", "N", int, "The most atoms, or filters, in the final model."),
    flag("--start-atoms", "N", int, "Atoms to learn and choose among."),
    flag("--features", "N", int, "The most features in the final model."),
    flag("--decay", "ETA", float, "From 0 to below 1: how much to favour atoms in use."),
    _size,
    flag("--symmetry", None, click.Choice(SYMMETRY_NAMES), "Changes that keep an image's label."),
    flag("--pooling", None, click.Choice(POOLINGS), "Fixed regions, or learned ones."),
    flag("--grid", "N", int, "Cells along each side."),
    flag("--penalty", "LAMBDA", float, "The L2 penalty on the head's weights."),
    flag(
        "--class-weight",
        None,
        click.Choice(CLASS_WEIGHTS),
        "Weigh every class the same, or every image.  [default: balanced if a class is rare]",
    ),
    flag("--positive", "CLASS", str, "The class that must not be missed."),
    flag("--recall", "R", float, "The share of that class to catch, such as 0.99."),
    flag(
        "--holdout",
        "SHARE",
        float,
        "Hold out this share for the estimate, and do not cross-validate.",
    ),
    flag("--sample", "N", int, "The most images to select features on."),
    _crop,
    _bands,
    skip_unreadable,
    seed,
)
# Those that say how to look at images, for the commands that judge labels.
looking = _gathered("looking", _preset, _size, _crop, _bands, seed)
painting = _gathered("painting", _preset, _bands, seed)


class WithOptionalCsvFile(Sectioned):
    """Click would take any word after `--csv` as the file to write, even the model or an image."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        words = [
            "--csv=-" if word == "--csv" and not _names_csv(following) else word
            for word, following in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, words)


def _names_csv(word: str) -> bool:
    return word == "-" or word.lower().endswith(".csv")


detecting = _gathered(
    "detecting",
    good,
    flag(
        "--false-alarms",
        "SHARE",
        float,
        "With --anomaly: the share of good images that may be flagged.  [default: 0.01]",
    ),
    flag("--ignore", "MASK", str, "An image that is white where flaws never count."),
)
segmenting = _gathered(
    "segmenting",
    flag(
        "--classes", "NAME,...", _names, "Name the masks' values: in rising order, or VALUE=NAME."
    ),
    flag("--unlabelled", "VALUE", str, "The masks' value or colour for pixels with no label."),
)
measuring = _gathered(
    "measuring",
    flag("--min-area", "AREA", str, "Drop smaller objects: pixels, or an area such as 0.5mm2."),
    flag("--pixel-size", "LENGTH", str, "The side of a pixel, such as 0.1mm, for real units."),
    click.option(
        "--split-touching/--no-split-touching", default=None, help="Split round objects that touch."
    ),
)
