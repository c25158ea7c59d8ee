"""Models and scores, from plain values to lines that a person can read."""

import shlex
from collections.abc import Sequence
from typing import Any

import numpy as np
from rich.cells import cell_len

from patchpool.cli.terminal import printable
from patchpool.messages import counted, percent, some_of

_MOST_CLASSES = 20
_WEAKEST_CLASSES = 10
_CONFUSIONS = 5

Values = dict[str, Any]


def table(rows: Sequence[Sequence[str]], alignment: str) -> list[str]:
    """Line up columns, each to the left ("<") or the right (">")."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(cell: str, width: int, side: str) -> str:
        space = " " * (width - cell_len(cell))
        return cell + space if side == "<" else space + cell

    return [("  " + "  ".join(map(padded, row, widths, alignment))).rstrip() for row in cells]


def _interval(bounds: Sequence[float]) -> str:
    return f"95% interval {percent(bounds[0])} to {percent(bounds[1])}"


def data_line(labels: np.ndarray, groups: np.ndarray | None, regression: bool) -> str:
    """Count a data set's images, classes and groups."""
    images = counted(len(labels), "image")
    if groups is not None:
        images += f" from {counted(len(np.unique(groups)), 'group')}"
    if regression:
        return f"{images}, with targets from {labels.min():.12g} to {labels.max():.12g}"
    names, counts = np.unique(labels, return_counts=True)
    each = [f"{name} ({count:,})" for name, count in zip(names, counts, strict=True)]
    classes = "1 class" if len(names) == 1 else f"{len(names):,} classes"
    if len(names) > _MOST_CLASSES:
        classes += f" of {counts.min():,} to {counts.max():,} images"
    return f"{images} in {classes}: {some_of(each, _MOST_CLASSES)}"


def _pixel_rows(model: Values) -> list[tuple[str, str]]:
    (height, width), bands = model["size"], counted(model["bands"], "band")
    if model["band_numbers"]:
        bands += f" ({', '.join(map(str, model['band_numbers']))})"
    rows = [("Size", f"{width}×{height} pixels, {bands} of {model['dtype']}")]
    if crop := model["crop"]:
        rows.append(
            ("Crop", "{left} {top} {right} {bottom}, in frames of {width}×{height}".format(**crop))
        )
    if metres := model["ground_resolution"]:
        rows.append(("Ground", f"{metres[1]:.3g}×{metres[0]:.3g} m for each pixel of an image"))
    if model["own_size"]:
        rows.append(("Needs", "images at their own size, since their shape or size is a feature"))
    return [*rows, ("Symmetry", model["symmetry"])]


def _threshold_rows(model: Values) -> list[tuple[str, str]]:
    if not (rule := model["threshold"]):
        return []
    if "score" in rule:
        answer = f"an anomaly above a score of {rule['score']:.3g}"
    else:
        answer = f"{rule['positive']} at a probability of at least {rule['probability']:.3g}"
    target = (
        f"a recall of {rule['recall']:g}"
        if rule["recall"]
        else f"false alarms of {100 * rule['false_alarms']:g}%"
    )
    shown = "" if model.get("recall_shown", True) else " (too few images to confirm it)"
    return [("Threshold", f"{answer}, for {target}{shown}")]


def _detector_lines(model: Values) -> list[str]:
    good, flawed = map(int, model["class_images"])
    rows = [
        ("Trained on", counted(good, "good image") + f" and {flawed:,} flawed" * bool(flawed)),
        *_threshold_rows(model),
        *_pixel_rows(model),
        ("Position", "matters" if model.get("position_matters") else "does not matter"),
    ]
    held_out = counted(model["expected"]["images"], "held-out image")
    title = f"To expect on new images, judging by {held_out}:"
    return [*table(rows, "<<"), "", title, *table(_detection_rows(model["expected"]), "<<")]


def _detection_rows(metrics: Values) -> list[tuple[str, str]]:
    areas = {"AUROC": "auroc", "Pixel AUROC": "pixel_auroc", "AUPRO": "aupro"}
    found = [
        (title, percent(metrics[name]))
        for title, name in areas.items()
        if metrics.get(name) is not None
    ]
    return _error_rows(metrics) + found


def detection_lines(metrics: Values) -> list[str]:
    """Word the metrics of `evaluate_detector`."""
    rows = _detection_rows(metrics)
    rows += [("Skipped", f"{metrics['skipped']:,} that cannot be read")] * bool(metrics["skipped"])
    kinds = [
        (name, percent(own["rate"]), f"caught {own['count']:,} of {own['of']:,}")
        for name, own in sorted(metrics["by_kind"].items(), key=lambda pair: pair[1]["rate"])
    ]
    by_kind = ["", "Recall by kind of flaw:", *table(kinds[:_MOST_CLASSES], "<><")] if kinds else []
    return [
        f"On {counted(metrics['images'], 'image')}:",
        *table(rows, "<<"),
        *by_kind,
        *_group_lines(metrics),
    ]


def threshold_lines(model: Values) -> list[str]:
    """Word a model's `trade_offs`, and its own threshold."""

    def errors(own: Values) -> str:
        return f"{own['count']:,} of {own['of']:,} ({percent(own['rate'])})" if own["of"] else "–"

    rows = [("Score" if model["kind"] == "detector" else "Probability", "Misses", "False alarms")]
    rows += [
        (f"{each['threshold']:.4g}", errors(each["misses"]), errors(each["false_alarms"]))
        for each in model["trade_offs"]
    ]
    lines = [
        f"Errors on held-out images, if {model['positive']} is answered at or above each "
        f"threshold:",
        *table(rows, ">>>"),
    ]
    if own := _threshold_rows(model):
        lines += [
            "",
            *table(own + _error_rows(model.get("expected_by_runs") or model["expected"]), "<<"),
        ]
    return lines


def model_lines(model: Values) -> list[str]:
    """Word the values of `describe`."""
    if model["kind"] == "detector":
        return _detector_lines(model)
    if (classes := model["classes"]) is None:
        rows = [("Predicts", counted(model["outputs"], "number"))]
    else:
        rows = [("Classes", f"{len(classes):,}: {some_of(classes, _MOST_CLASSES)}")]
    skipped = f" ({model['skipped']:,} skipped)" if model["skipped"] else ""
    images = counted(model["images"], "image")
    rows += [
        ("Trained on", f"{images}{skipped}, with preset {model['preset']}"),
        *_threshold_rows(model),
    ]
    if (shares := model["assumed_shares"]) is not None:
        mix = [f"{name} {percent(share)}" for name, share in zip(classes, shares, strict=True)]
        even = "that the classes are equally common"
        even += " (--class-weight none follows the training images)" * ("class_weight" in model)
        rows.append(
            ("Probabilities", f"assume {even if np.ptp(shares) < 1e-9 else some_of(mix, 6)}")
        )
    rows += [
        *_pixel_rows(model),
        ("Atoms", f"{model['atoms']:,}"),
        ("Features", f"{model['features']:,}"),
        ("Penalty", f"λ = {model['penalty']:.3g}"),
    ]
    lines = table(rows, "<<")
    if expected := model.get("expected"):
        images, by_runs = (
            counted(expected["images"], "held-out image"),
            model.get("expected_by_runs"),
        )
        if expected.get("folds", 1) > 1:
            images = f"cross-validating {counted(expected['images'], 'image')}"
        lines += [
            "",
            f"To expect on {'more images like these' if by_runs else 'new images'}, judging by "
            f"{images}:",
        ]
        lines += table(_score_rows(expected), "<<")
        if "by_class" in expected:
            trained = [bool(count) for count in model["class_images"]]
            lines += _recall_lines(expected["by_class"], classes, trained)
        if by_runs:
            title = "another day's images, judging by held-out runs of neighbouring files"
            if pattern := by_runs.get("group_from"):
                title = f"other groups, holding out those of --group-from {shlex.quote(pattern)}"
            lines += ["", f"To expect on {title}:"]
            lines += table(_score_rows(by_runs), "<<")
    if stale := model.get("stale"):
        lines += ["", stale]
    return lines


def _score_rows(metrics: Values) -> list[tuple[str, str]]:
    low, high = metrics["interval"]
    if "accuracy" not in metrics:
        return [
            ("Mean absolute error", f"{metrics['mae']:.4g} (95% interval {low:.4g} to {high:.4g})"),
            ("Root mean squared error", f"{metrics['rmse']:.4g}"),
            ("R²", "undefined" if metrics["r2"] is None else f"{metrics['r2']:.3f}"),
        ]
    balanced = f" ({_interval(bounds)})" if (bounds := metrics.get("balanced_interval")) else ""
    rows = [
        ("Accuracy", f"{percent(metrics['accuracy'])} ({_interval((low, high))})"),
        ("Balanced accuracy", percent(metrics["balanced_accuracy"]) + balanced),
        ("Calibration error", f"{metrics['calibration_error']:.3f}"),
    ]
    return rows + _error_rows(metrics)


def _error_rows(metrics: Values) -> list[tuple[str, str]]:
    rows = []
    for title, name in (("Misses", "misses"), ("False alarms", "false_alarms")):
        if (errors := metrics.get(name)) and errors["of"]:
            rate = f"{percent(errors['rate'])} ({_interval(errors['interval'])})"
            rows.append((title, f"{errors['count']:,} of {errors['of']:,}, {rate}"))
    return rows


def evaluation_lines(metrics: Values, names: Sequence[str]) -> list[str]:
    """Word the metrics of `evaluate`. `names` are the model's classes, then the unseen ones."""
    rows = _score_rows(metrics) + _paper_rows(metrics)
    if metrics["unfamiliar"]:
        rows.append(("Unfamiliar", f"{metrics['unfamiliar']:,} unlike the training images"))
    if metrics["skipped"]:
        rows.append(("Skipped", f"{metrics['skipped']:,} that cannot be read"))
    if unseen := metrics.get("unseen_classes"):
        listed = some_of(unseen, _MOST_CLASSES)
        rows.append(("Unseen classes", f"{listed} (not in the model, so always wrong)"))
    lines = [
        f"On {counted(metrics['images'], 'image' if metrics.get('duplicates') else 'test image')}:",
        *table(rows, "<<"),
    ]
    if metrics.get("duplicates"):
        copies = f"Images that are copies of training images: {metrics['duplicates']:,}."
        if without := metrics["without_duplicates"]:
            lines += ["", f"{copies} On the other {without['images']:,}:"]
            lines += table(_score_rows(without), "<<")
        else:
            lines += ["", f"{copies} That is all of them, so the score proves nothing."]
    if names:
        present = [bool(each["of"]) for each in metrics["by_class"]]
        lines += _recall_lines(metrics["by_class"], names, present)
        lines += _confusion_lines(np.array(metrics["confusion"]), names)
    return lines + _group_lines(metrics)


def _paper_rows(metrics: Values) -> list[tuple[str, str]]:
    titles = {
        "precision": "precision",
        "f1": "F1",
        "auroc": "AUROC",
        "average_precision": "average precision",
    }
    shown = [
        f"{title} {percent(metrics[name])}"
        for name, title in titles.items()
        if metrics.get(name) is not None
    ]
    subject = (
        "Mean of the classes" if metrics.get("positive") is None else f"For {metrics['positive']}"
    )
    return [
        (subject if not at else "", ", ".join(shown[at : at + 2])) for at in range(0, len(shown), 2)
    ]


def _group_lines(metrics: Values) -> list[str]:
    if len(groups := metrics.get("by_group", [])) < 2:
        return []
    rows = [
        (
            own["group"],
            percent(own["accuracy"]) if "accuracy" in own else f"{own['mae']:.4g}",
            f"on {counted(own['images'], 'image')}",
        )
        for own in groups[:_WEAKEST_CLASSES]
    ]
    measure = "Accuracy" if "accuracy" in groups[0] else "Mean absolute error"
    return ["", f"{measure} by group, the worst of {len(groups):,} first:", *table(rows, "<><")]


def _recall_lines(by_class: list[Values], names: Sequence[str], wanted: list[bool]) -> list[str]:
    listed, title = np.flatnonzero(wanted).tolist(), "Recall by class:"
    if len(listed) > _MOST_CLASSES:
        title = f"Lowest recalls, of {len(listed):,} classes (--json has them all):"
        listed = sorted(listed, key=lambda each: by_class[each]["rate"] or 0)[:_WEAKEST_CLASSES]
    rows = [
        (names[each], percent(own["rate"]), f"caught {own['count']:,} of {own['of']:,}")
        if (own := by_class[each])["of"]
        else (names[each], "–", "none held out")
        for each in listed
    ]
    return ["", title, *table(rows, "<><")]


def _confusion_lines(confusion: np.ndarray, names: Sequence[str]) -> list[str]:
    mistakes = confusion.copy()
    np.fill_diagonal(mistakes[: mistakes.shape[1]], 0)
    commonest = np.argsort(-mistakes, axis=None, kind="stable")[:_CONFUSIONS]
    rows = [
        (f"{mistakes[truth, answer]:,}", f"{names[truth]} taken for {names[answer]}")
        for truth, answer in zip(*np.unravel_index(commonest, mistakes.shape), strict=True)
        if mistakes[truth, answer]
    ]
    return ["", "Commonest confusions:", *table(rows, "><")] if rows else []


def scan_lines(scan: Values) -> list[str]:
    """Word the summary of `scan_scene`, with the map's legend."""
    height, width = scan["tile"]
    tiles = f"{counted(scan['rows'], 'row')} of {counted(scan['columns'], 'tile')}"
    tiles += f", each {height} pixels high and {width} wide"
    legend = [entry for entry in scan["legend"] if entry.get("tiles") != 0]
    rows = [(entry["colour"], f"{entry['value']:.4g}") for entry in legend]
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
    if scan["unfamiliar"]:
        lines.append(f"Unlike the training images: {counted(scan['unfamiliar'], 'tile')}.")
    return lines
