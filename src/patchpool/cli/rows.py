"""One image's prediction: as plain values, as a line of text and as a row of CSV."""

from collections.abc import Iterator, Sequence
from typing import Any

from patchpool.cli.terminal import printable
from patchpool.model.labels import class_name
from patchpool.model.model import Model
from patchpool.model.prediction import UNKNOWN, Predictions
from patchpool.spreadsheet import cell_text

Row = dict[str, Any]

_CLASSIFIER_COLUMNS = ("path", "label", "probability", "unknown", "unfamiliar", "error")


def prediction_rows(model: Model, paths: Sequence[str], found: Predictions) -> Iterator[Row]:
    """Yield the object that `--json` prints for each image."""
    names = [] if model.classes is None else [class_name(each) for each in model.classes]
    for index, (path, novelty, unfamiliar) in enumerate(
        zip(paths, found.novelty.tolist(), found.unfamiliar.tolist(), strict=True)
    ):
        marks = {"unfamiliar": unfamiliar, "novelty": novelty}
        if index in found.failures:
            blank = {"label": None, "probability": None} if names else {"value": None}
            yield {"path": path, **blank, "error": found.failures[index].removeprefix(f"{path}: ")}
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


def _values(row: Row) -> list[float]:
    value = row["value"]
    return [] if value is None else value if isinstance(value, list) else [value]


def text_line(row: Row) -> str:
    """Word a row for a person."""
    if "error" in row:
        return f"{row['path']}: error: {row['error']}"
    if "value" in row:
        answer = ", ".join(f"{value:.6g}" for value in _values(row))
    elif row["unknown"]:
        likeliest = max(row["probabilities"], key=row["probabilities"].get)
        answer = f"unknown (perhaps {likeliest}, {row['probability']:.1%})"
    else:
        answer = f"{row['label']} ({row['probability']:.1%})"
    return f"{row['path']}: {answer}{', unfamiliar' if row['unfamiliar'] else ''}"


def csv_header(model: Model) -> list[str]:
    """Name the columns. The prefix keeps a class apart from other columns, and from formulas."""
    if model.classes is not None:
        return [*_CLASSIFIER_COLUMNS, *(_cell(f"p_{class_name(each)}") for each in model.classes)]
    numbered = [f"value_{number + 1}" for number in range(len(model.bias))]
    return ["path", *(numbered if len(numbered) > 1 else ["value"]), "unfamiliar", "error"]


def csv_cells(row: Row, outputs: int) -> list[str]:
    """Spell a row under `csv_header`."""
    blank = [None] * outputs
    if "value" in row:
        cells = [row["path"], *(_values(row) or blank), row.get("unfamiliar"), row.get("error")]
    else:
        probabilities = row.get("probabilities", {}).values()
        cells = [*map(row.get, _CLASSIFIER_COLUMNS), *(probabilities or blank)]
    return [_cell(each) for each in cells]


def _cell(value: str | float | bool | None) -> str:
    if isinstance(value, float):
        return f"{value:.9g}"
    if isinstance(value, bool):
        return "true" if value else "false"
    return "" if value is None else cell_text(printable(value))
