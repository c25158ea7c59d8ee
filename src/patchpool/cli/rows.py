"""One image's prediction: as plain values, as a line of text and as a row of CSV."""

import csv as csv_format
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from patchpool.cli.terminal import as_json, printable, show, table_output, with_flags
from patchpool.files import replacing
from patchpool.messages import number_text
from patchpool.model.detector import Detector
from patchpool.model.findings import Finding
from patchpool.model.model import Model
from patchpool.model.prediction import Predictions
from patchpool.model.task import UNKNOWN, Classification, Detection
from patchpool.spreadsheet import cell_text, plain_text

Row = dict[str, Any]
Write = Callable[[Iterable[Row]], None]

_CLASSIFIER_COLUMNS = ("path", "label", "probability", "unknown", "unfamiliar", "error")
_DETECTOR_COLUMNS = ("path", "label", "score", "boxes", "error")
SPECIAL_ANSWERS = ("unknown", "unfamiliar", "unreadable")


def prediction_rows(model: Model, paths: Sequence[str], found: Predictions) -> Iterator[Row]:
    """Yield the object that `--json` prints for each image."""
    names = model.task.names if isinstance(model.task, Classification) else []
    for index, (path, novelty, unfamiliar) in enumerate(
        zip(paths, found.novelty.tolist(), found.unfamiliar.tolist(), strict=True)
    ):
        marks = {"unfamiliar": unfamiliar, "novelty": novelty}
        if index in found.failures:
            blank = {"label": None, "probability": None} if names else {"value": None}
            reason = with_flags(found.failures[index].removeprefix(f"{path}: "))
            yield {"path": path, **blank, "error": reason}
        elif found.probabilities is None or found.decisions is None:
            values = found.scores[index].tolist()
            yield {"path": path, "value": values if len(values) > 1 else values[0], **marks}
        else:
            probabilities, chosen = found.probabilities[index].tolist(), int(found.decisions[index])
            unknown = chosen == UNKNOWN
            yield {
                "path": path,
                "label": "unknown" if unknown else names[chosen],
                "probability": max(probabilities) if unknown else probabilities[chosen],
                "unknown": unknown,
                **marks,
                "probabilities": dict(zip(names, probabilities, strict=True)),
            }


def finding_rows(paths: Sequence[str], findings: Sequence[Finding | str]) -> Iterator[Row]:
    """Yield the same for a detector."""
    for path, found in zip(paths, findings, strict=True):
        if isinstance(found, str):
            yield {
                "path": path,
                "label": None,
                "score": None,
                "error": with_flags(found.removeprefix(f"{path}: ")),
            }
        else:
            yield {
                "path": path,
                "label": Detection.names[found.anomalous],
                "anomalous": found.anomalous,
                "score": found.score,
                "threshold": found.threshold,
                "boxes": [list(box) for box in found.boxes],
            }


def answer_of(row: Row) -> tuple[bool, str]:
    """Say whether an image needs a person, and give its class or else the reason."""
    marks = {
        "unreadable": "error" in row,
        "unfamiliar": row.get("unfamiliar"),
        "unknown": row.get("unknown"),
    }
    reason = next((name for name, marked in marks.items() if marked), None)
    return reason is not None, reason or row.get("label", "answered")


def _values(row: Row) -> list[float]:
    value = row["value"]
    return [] if value is None else value if isinstance(value, list) else [value]


def text_line(row: Row) -> str:
    """Word a row for a person."""
    if "error" in row:
        return f"{row['path']}: error: {row['error']}"
    if "score" in row:
        places = "; ".join(" ".join(map(str, box)) for box in row["boxes"])
        return (
            f"{row['path']}: {row['label']} (score {row['score']:.3g}){places and ', at '}{places}"
        )
    if "value" in row:
        answer = ", ".join(number_text(value, 6) for value in _values(row))
    elif row["unknown"]:
        likeliest = max(row["probabilities"], key=row["probabilities"].get)
        answer = f"unknown (perhaps {likeliest}, {row['probability']:.1%})"
    else:
        answer = f"{row['label']} ({row['probability']:.1%})"
    return f"{row['path']}: {answer}{', unfamiliar' if row['unfamiliar'] else ''}"


def csv_header(model: Model | Detector) -> list[str]:
    """Name the columns. The prefix keeps a class apart from other columns, and from formulas."""
    if isinstance(model, Detector):
        return list(_DETECTOR_COLUMNS)
    if isinstance(model.task, Classification):
        return [*_CLASSIFIER_COLUMNS, *(_cell(f"p_{name}") for name in model.task.names)]
    return ["path", *model.task.names, "unfamiliar", "error"]


def csv_cells(row: Row, outputs: int) -> list[str]:
    """Spell a row under `csv_header`."""
    blank = [None] * outputs
    if "score" in row:
        boxed = row | {"boxes": as_json(row["boxes"]) if row.get("boxes") else None}
        cells = list(map(boxed.get, _DETECTOR_COLUMNS))
    elif "value" in row:
        cells = [row["path"], *(_values(row) or blank), row.get("unfamiliar"), row.get("error")]
    else:
        probabilities = row.get("probabilities", {}).values()
        cells = [*map(row.get, _CLASSIFIER_COLUMNS), *(probabilities or blank)]
    return [_cell(each) for each in cells]


def _cell(value: str | float | bool | None) -> str:
    if isinstance(value, float):
        return f"{value:.9g}" if abs(value) < 10 else repr(value)  # A target may be 1700000031.25.
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else cell_text(printable(value))


def is_untouched_table(path: Path) -> bool:
    """Whether a file is a table of predictions to which nobody has added labels of their own."""
    with path.open(encoding="utf-8", errors="replace", newline="") as file:
        rows = csv_format.DictReader(file, restval="")
        try:
            header = tuple(name for name in rows.fieldnames or () if not name.startswith("p_"))
            if header == _CLASSIFIER_COLUMNS:
                return all(map(_shows_own_answer, rows))
            if header == _DETECTOR_COLUMNS:
                return all(
                    row["label"] == ("" if row["error"] else Detection.names[bool(row["boxes"])])
                    for row in rows
                )
        except csv_format.Error:
            return False
    fixed = tuple(name for name in header if not name.startswith("value"))
    return fixed == ("path", "unfamiliar", "error")


def _shows_own_answer(row: dict[str, str]) -> bool:
    if row["unknown"] == "true":
        return row["label"] == "unknown"
    return row.get(f"p_{plain_text(row['label'])}", row["label"]) == row["probability"]


@contextmanager
def row_writer(model: Model | Detector, json: bool, csv: str | None) -> Iterator[Write]:
    """Yield a function that writes rows as text, JSON or CSV. A `csv` of "-" is printed."""
    if csv is None:
        yield lambda rows: show(*map(as_json if json else text_line, rows))
    elif csv == "-":
        yield _csv_writer(model, table_output())
    else:
        with replacing(csv) as draft, draft.open("w", encoding="utf-8") as file:
            yield _csv_writer(model, file)


def _csv_writer(model: Model | Detector, file: TextIO) -> Write:
    writer = csv_format.writer(file, lineterminator="\n")
    writer.writerow(csv_header(model))

    def write(rows: Iterable[Row]) -> None:
        writer.writerows(csv_cells(row, len(model.task.names)) for row in rows)
        file.flush()

    return write
