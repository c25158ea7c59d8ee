"""Models and scores, from plain values to lines that a person can read."""

import shlex
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rich.cells import cell_len

from patchpool.cli.terminal import printable, with_flags
from patchpool.datasets import Dataset
from patchpool.messages import counted, number_text, percent
from patchpool.tasks.groups import group_rows
from patchpool.tasks.task import Table, Task, Values

_Worded = Callable[[Values], list[tuple[str, str]]]
_WEAKEST_GROUPS = 10
# The rows of a model's description that change its answers, by how their titles begin.
_THRESHOLDS = ("Threshold", "Confirmed")
_RULES = (*_THRESHOLDS, "Passes", "Ignores", "Drops", "Splits")
# Rows for the values that a model has: each one's key, and how it is spelt.
_SIZES: dict[str, tuple[str, Callable[[Any], str]]] = {
    "Position": ("position_matters", lambda matters: "matters" if matters else "does not matter"),
    "Atoms": ("atoms", "{:,}".format),
    "Features": ("features", "{:,}".format),
    "Penalty": ("penalty", "λ = {:.3g}".format),
}


def table(rows: Sequence[Sequence[str]], alignment: str) -> list[str]:
    """Line up columns, each to the left ("<") or the right (">")."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        space = " " * (width - cell_len(cell))
        return cell + space if side == "<" else space + cell

    return [("  " + "  ".join(map(padded, row, widths, alignment))).rstrip() for row in cells]


def _paragraphs(*tables: Table) -> list[str]:
    """Lay out those that have rows, each after a blank line."""
    shown = (("", each.title, *table(each.rows, each.alignment)) for each in tables if each.rows)
    return [line for lines in shown for line in lines]


def data_line(task: type[Task], data: Dataset) -> str:
    """Count a data set's images, groups and labels."""
    groups = "" if data.groups is None else f" from {counted(len(np.unique(data.groups)), 'group')}"
    return counted(len(data.labels), "image") + groups + task.label_summary(data.labels)


def _pixel_rows(task: Task, model: Values) -> list[tuple[str, str]]:
    (height, width), bands = model["size"], counted(model["bands"], "band")
    if model["band_numbers"]:
        bands += f" ({', '.join(map(str, model['band_numbers']))})"
    rows = [task.size_row(f"{width}×{height} pixels", f"{bands} of {model['dtype']}")]
    if crop := model["crop"]:
        rows.append(
            ("Crop", "{left} {top} {right} {bottom}, in frames of {width}×{height}".format(**crop))
        )
    if metres := model["ground_resolution"]:
        rows.append(("Ground", f"{metres[1]:.3g}×{metres[0]:.3g} m for each pixel of an image"))
    if model["own_size"]:
        rows.append(("Needs", "images at their own size, since their shape or size is a feature"))
    return [*rows, task.symmetry_row(model["symmetry"])]


def threshold_lines(task: Task, model: Values) -> list[str]:
    """Word a model's `trade_offs`, and its own threshold."""

    def errors(own: Values) -> str:
        return f"{own['count']:,} of {own['of']:,} ({percent(own['rate'])})" if own["of"] else "–"

    rows = [(task.threshold_title, "Misses", "False alarms")] + [
        (f"{each['threshold']:.4g}", errors(each["misses"]), errors(each["false_alarms"]))
        for each in model["trade_offs"]
    ]
    answered = f"{model['positive']} is answered at or above each threshold"
    images = "these images" if model["on_new_images"] else "held-out images"
    tables = [Table(f"Errors on {images}, if {answered}:", rows if rows[1:] else [], ">>>")]
    own = [row for row in task.model_rows(model) if row[0].startswith(_THRESHOLDS)]
    expected = model.get("expected_by_runs") or model.get("expected", {})
    own += task.error_rows(expected) if own else []
    return _paragraphs(*tables, Table("The model's threshold:", own))[1:]


def model_lines(task: Task, model: Values) -> list[str]:
    """Word the values of `Model.describe`."""
    skipped = f" ({model['skipped']:,} skipped)" if model["skipped"] else ""
    trained = f"{counted(model['images'], 'image')}{skipped}, with preset {model['preset']}"
    first, *others = task.model_rows(model)
    # A task that words what it was trained on has the last word.
    rows = dict([first, ("Trained on", trained), first, *others, *_pixel_rows(task, model)])
    rows |= {title: show(model[key]) for title, (key, show) in _SIZES.items() if key in model}
    lines = table(list(rows.items()), "<<")
    if expected := model.get("expected"):
        first_table, *others_too = _estimate_tables(task, model, task.score_rows)
        lines += _paragraphs(first_table, *task.score_tables(expected), *others_too)
    return lines + (["", model["stale"]] if "stale" in model else [])


def _estimate_tables(task: Task, model: Values, worded: _Worded) -> list[Table]:
    expected, by_runs = model["expected"], model.get("expected_by_runs")
    title = f"To expect on {'more images like these' if by_runs else 'new images'}"
    figures = worded(expected) + group_rows(expected)
    tables = [Table(f"{title}, judging by {task.held_out_text(expected)}:", figures)]
    if by_runs:
        title = "another day's images, judging by held-out runs of neighbouring files"
        if pattern := by_runs.get("group_from"):
            title = f"other groups, holding out those of --group-from {shlex.quote(pattern)}"
        elif column := by_runs.get("group_column"):
            title = f"other groups, holding out those of --group-column {shlex.quote(column)}"
        tables.append(Table(f"To expect on {title}:", worded(by_runs)))
    return tables


def _test_lines(metrics: Values, worded: _Worded) -> list[str]:
    rows, copies = worded(metrics) + group_rows(metrics), metrics["duplicates"]
    if metrics["unfamiliar"]:
        rows.append(("Unfamiliar", f"{metrics['unfamiliar']:,} unlike the training images"))
    if metrics["skipped"]:
        rows.append(("Skipped", f"{metrics['skipped']:,} that cannot be read"))
    images = counted(metrics["images"], "image" if copies else "test image")
    lines = [f"On {images}:", *table(rows, "<<")]
    title = f"Images that are copies of training images: {copies:,}."
    if copies and (without := metrics["without_duplicates"]):
        title += f" On the other {without['images']:,}:"
        lines += _paragraphs(Table(title, worded(without)))
    elif copies:
        lines += ["", f"{title} That is all of them, so the score proves nothing."]
    return lines


def summary_lines(task: Task, model: Values) -> list[str]:
    """Word what a user acts on, of a model that has just been trained and perhaps tested."""
    expected, test = model.get("expected"), model.get("test")
    lines = _paragraphs(*_estimate_tables(task, model, task.brief_rows)) if expected else []
    lines += ["", *_test_lines(test, task.brief_rows)] if test else []
    lines = lines or ["", "No images were held out or tested, so its accuracy is not known."]
    for text in model["warnings"]:
        lines += ["", f"Warning: {with_flags(text)}"]
    if judged := test or expected:
        place = "on the test images" if test else "on held-out images"
        weak = task.weakest(judged)
        lines += _paragraphs(weak._replace(title=f"{weak.title}, {place}:"))
    rules = [row for row in task.model_rows(model) if row[0].startswith(_RULES)]
    rules += [row for row in _pixel_rows(task, model) if row[0] == "Needs"]
    return (lines + _paragraphs(Table("Its rules:", rules)))[1:]


def evaluation_lines(task: Task, metrics: Values) -> list[str]:
    """Word the metrics of `evaluate`."""
    lines = _test_lines(metrics, task.score_rows)
    if len(groups := metrics.get("by_group", [])) > 1:
        title = f"{task.group_measure} by group, the worst of {len(groups):,} first:"
        worst = [
            (own["group"], task.group_text(own), f"on {counted(own['images'], 'image')}")
            for own in groups[:_WEAKEST_GROUPS]
        ]
        return lines + _paragraphs(*task.score_tables(metrics), Table(title, worst, "<><"))
    return lines + _paragraphs(*task.score_tables(metrics))


def _pixel_scan_lines(scan: Values) -> list[str]:
    def cells(own: Values) -> tuple[str, ...]:
        area = f"{own['area']:,.0f}" if own["area"] >= 1000 else number_text(own["area"])
        sizes = percent(own["share"]), area, f"{own['objects']:,}"
        return own["colour"], str(own["value"]), own["label"], *sizes

    *files, last = filter(None, (scan["map"], scan["table"], scan["objects"]))
    height, width = scan["size"]
    gaps = f", of which {scan['no_data']:,} hold no data" * bool(scan["no_data"])
    header = ("Colour", "Value", "Class", "Share", f"Area, {scan['area_unit']}", "Objects")
    return [
        f"Wrote {', '.join(files)} and {last}, for {width:,}×{height:,} pixels{gaps}:",
        *table([header, *map(cells, scan["legend"])], "<><>>>"),
    ]


def scan_lines(scan: Values) -> list[str]:
    """Word the summary of `scan_scene`, with the map's legend."""
    if "tile" not in scan:
        return _pixel_scan_lines(scan)
    height, width = scan["tile"]
    tiles = f"{counted(scan['rows'], 'row')} of {counted(scan['columns'], 'tile')}"
    tiles += f", each {height} pixels high and {width} wide"
    legend = [entry for entry in scan["legend"] if entry.get("tiles") != 0]
    rows = [(entry["colour"], number_text(entry["value"])) for entry in legend]
    if any("label" in entry for entry in legend):
        names = ["unknown" if entry["label"] is None else str(entry["label"]) for entry in legend]
        counts = [(f"{entry['tiles']:,}", f"{entry['area']:,.0f}") for entry in legend]
        header = ("Colour", "Value", "Class", "Tiles", f"Area, {scan['area_unit']}")
        shown = table(
            [
                header,
                *((*row, name, *own) for row, name, own in zip(rows, names, counts, strict=True)),
            ],
            "<><>>",
        )
    else:
        shown = table(rows, "<>")
    lines = [f"Wrote {scan['map']} and {scan['table']}, for {tiles}:", *shown]
    tagged = [(name, f"{count:,}") for name, count in scan.get("tags", {}).items()]
    title = (
        "The map shows each tile's likeliest tag. Counting all its tags, the tiles with each are:"
    )
    lines += _paragraphs(Table(title, tagged, "<>"))
    if scan["unfamiliar"]:
        lines.append(f"Unlike the training images: {counted(scan['unfamiliar'], 'tile')}.")
    return lines
