"""What `review` reads, and how it shows its judgements."""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from patchpool import progress
from patchpool.cli.flags import Range, Values
from patchpool.cli.reading import read_aloud
from patchpool.cli.terminal import as_json, printable, show, table_output, tell
from patchpool.cli.wording import table
from patchpool.datasets import Dataset, read_dataset
from patchpool.datasets.tag_matrix import TagMatrix, joined_labels
from patchpool.errors import DataError, OptionError
from patchpool.files import relative_path
from patchpool.images.collection import ListedImages
from patchpool.images.entries import FileEntry, Stored
from patchpool.labelling.reviewing import REASONS, Judgement
from patchpool.messages import counted
from patchpool.spreadsheet import csv_text
from patchpool.table_marks import writing_table

REVIEW = "reviewed labels"  # The kind of table.
_SHOWN = 20
_COLUMNS = ("suggested", "reason", "detail")
_TITLES = {
    "mistake": "Likely mistakes",
    "conflict": "One picture with two labels",
    "copy": "Copies",
    "outlier": "Outliers",
    "unjudged": "Not judged",
    "unreadable": "Unreadable",
}


def read_every_split(
    path: str, input_range: Range, reading: Values, *, for_table: bool
) -> tuple[Dataset, list[str]]:
    """Join a data set's splits, which may all have wrong labels. Give each image's split."""
    dataset, splits = read_aloud(path, input_range, **reading), list[str]()
    if dataset.test is not None:
        parts = {"train": dataset}
        with suppress(DataError):
            parts["val"] = read_dataset(path, split="val", **reading)
        if "val" not in parts or parts["val"].images.names != dataset.test.images.names:
            parts["test"] = dataset.test
        splits = [name for name, part in parts.items() for _ in part.labels]
        images = ListedImages(entry for part in parts.values() for entry in part.images.entries())
        groups = [
            part.images.names if part.groups is None else part.groups for part in parts.values()
        ]
        labels = joined_labels([part.labels for part in parts.values()])
        dataset = Dataset(
            images.in_range(input_range),
            labels,
            None if dataset.groups is None else np.concatenate(groups),
        )
        progress.note("Reviewing the images of every split together.")
    first = next(dataset.images.entries())
    if for_table and not isinstance(first, Stored):
        raise OptionError("--csv lists image files, and these images are in an array. Use --json")
    if for_table and not isinstance(first, FileEntry):
        progress.note(f"To train on the table, add `images` {path}.")
    return dataset, splits


def show_judgements(
    judgements: list[Judgement], dataset: Dataset, splits: list[str], json: bool, csv: str | None
) -> None:
    """Print them as JSON, as a table, or for a person."""
    counts = Counter(each.reason for each in judgements)
    found = ", ".join(
        f"{_TITLES[name].lower()}: {counts[name]:,}" for name in _TITLES if counts[name]
    )
    summary = f"Reviewed {counted(len(judgements), 'image')}. Found {found or 'nothing suspect'}."
    if json:
        show(*(as_json(asdict(each)) for each in judgements))
    elif csv == "-":
        print(_as_csv(judgements, dataset, splits, Path()), end="", file=table_output(), flush=True)
    elif csv is not None:
        with writing_table(csv, REVIEW) as file:
            file.write(_as_csv(judgements, dataset, splits, Path(csv).parent))
        summary += (
            f" Correct the labels in {csv}, or clear them to leave images out, and train on it."
        )
    else:
        for reason in REASONS[:-1]:
            if own := [each for each in judgements if each.reason == reason]:
                rest = [f"  and {len(own) - _SHOWN:,} more; --csv lists them all"] * (
                    len(own) > _SHOWN
                )
                rows = [(each.path, str(each.label), each.detail) for each in own[:_SHOWN]]
                show(f"{_TITLES[reason]}:", *table(rows, "<<<"), *rest, "")
    tell(summary)


def _as_csv(judgements: list[Judgement], dataset: Dataset, splits: list[str], folder: Path) -> str:
    further = {"group": dataset.groups, "split": splits or None}
    kept = {name: values for name, values in further.items() if values is not None}
    labels = _label_columns(dataset.labels)
    rows: list[list] = [["path", *labels, *_COLUMNS, *kept]]
    for each in judgements:
        # An unreadable image would stop training, so it is left with no label.
        label = (
            None if each.reason == "unreadable" else own[each.index] for own in labels.values()
        )
        suggested = str(each.suggested) if isinstance(each.suggested, tuple) else each.suggested
        more = (own[each.index] for own in kept.values())
        path = relative_path(each.path, folder)
        rows.append([path, *label, suggested, each.reason, each.detail, *more])
    return csv_text([printable(c) if isinstance(c, str) else c for c in row] for row in rows)


def _label_columns(labels: np.ndarray) -> dict[str, list]:
    """Spell labels as training reads them. Only a column for each tag can keep some unknown."""
    if not isinstance(labels, TagMatrix):
        return {"label": labels.tolist()}
    columns = np.where(np.isnan(labels), "", np.where(labels == 1, "1", "0")).T.tolist()
    return dict(zip(map(str, labels.columns or range(len(columns))), columns, strict=True))
