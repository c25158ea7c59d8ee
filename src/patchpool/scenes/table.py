"""The table of a scan: one row for each tile, in reading order, or for each class."""

import csv
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from patchpool.scenes.answers import Answers, Status
from patchpool.scenes.tiling import Tiling
from patchpool.spreadsheet import cell_text, csv_text

_PLACE = ("row", "column", "top", "left")
_OF_A_CLASS = ("value", "label", "colour", "pixels", "share", "area", "objects")
_ROWS_AT_ONCE = 2**14
_STATUS_NAMES = np.array([status.name.lower().replace("_", " ") for status in Status])


def is_table(path: Path) -> bool:
    """Say whether a file is the table of an earlier scan."""
    starts = tuple(",".join(header).encode() for header in (_PLACE, _OF_A_CLASS))
    with path.open("rb") as file:
        return file.read(max(map(len, starts))).startswith(starts)


def write_class_table(path: Path, legend: list[dict[str, Any]], unit: str) -> None:
    """Write a CSV of the legend of a segmenter's map, whose areas are in this `unit`."""
    rows = ([*(entry[key] for key in _OF_A_CLASS), unit] for entry in legend)
    text = csv_text([(*_OF_A_CLASS, "area_unit"), *rows])
    path.write_text(text, "utf-8", "backslashreplace", newline="")


def write_table(
    path: Path,
    answers: Answers,
    tiling: Tiling,
    transform: np.ndarray | None,
) -> None:
    """Write a CSV. `transform`, unless None, takes the map's pixels to coordinates."""
    with path.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file:
        writer = csv.writer(file)
        for start in range(0, answers.status.size, _ROWS_AT_ONCE):
            tiles = np.arange(start, min(start + _ROWS_AT_ONCE, answers.status.size))
            columns = _columns(answers, tiling, transform, tiles)
            if start == 0:
                writer.writerow(columns)
            writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))


def _columns(
    answers: Answers,
    tiling: Tiling,
    transform: np.ndarray | None,
    tiles: np.ndarray,
) -> dict[str, np.ndarray]:
    places = row, column = np.divmod(tiles, tiling.shape[1])
    corner = tiling.starts(0, row), tiling.starts(1, column)
    columns = dict(zip(_PLACE, (row, column, *corner), strict=True))
    if transform is not None:
        down, across = (corner[axis] / tiling.stride[axis] + 0.5 for axis in (0, 1))
        columns["x"], columns["y"] = transform @ [across, down, np.ones(len(tiles))]
    status = answers.status[places]
    is_answered = np.isin(status, (Status.OK, Status.UNKNOWN))
    values = np.where(is_answered, answers.values[places].T.astype(str), "")
    columns["status"] = _STATUS_NAMES[status]
    if labels := answers.task.answers:
        names = np.array([cell_text(e) if isinstance(e, str) else e for e in labels], object)
        columns["label"] = np.where(status == Status.OK, names[answers.classes[places]], "")
    if tagged := answers.task.tile_tags(answers.values[places]):
        listed = ("; ".join(compress(tagged, own)) for own in zip(*tagged.values(), strict=True))
        columns["tags"] = np.array(list(map(cell_text, listed)), object)
    columns |= dict(zip(answers.columns, values, strict=True))
    marks = np.where(answers.unfamiliar[places], "true", "false")
    return columns | {"unfamiliar": np.where(is_answered, marks, "")}
