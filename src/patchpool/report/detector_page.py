"""A detector's results on labelled images, as one HTML page that needs no network."""

from itertools import chain
from typing import Any

import numpy as np

from patchpool.evaluation.detector_scoring import DetectorEvaluation
from patchpool.images import Images
from patchpool.model.detector import Detector
from patchpool.model.findings import Finding, stream_findings
from patchpool.report import tables
from patchpool.report.flaw_picture import views
from patchpool.report.gallery import data_url
from patchpool.report.lettering import image_name, shortened
from patchpool.report.page import render
from patchpool.shards import Executor

_SHOWN, _SIDE = 9, 256


def detector_page(
    detector: Detector,
    images: Images,
    found: DetectorEvaluation,
    executor: Executor,
    *,
    held_out: bool,
) -> str:
    """Draw an evaluation of `images`."""
    falling, rejected = np.argsort(-found.scores, kind="stable"), found.scores > detector.task.limit
    caught = falling[(found.flawed & rejected)[falling]]
    chosen = {
        "missed": falling[(found.flawed & ~rejected)[falling]][::-1][:_SHOWN],
        "alarms": falling[~found.flawed[falling]][:_SHOWN],
        "caught": caught[:: len(caught) // _SHOWN + 1],
    }

    def card(row: int, finding: Finding) -> dict[str, Any]:
        image = images.take(found.kept[row : row + 1])
        picture, glowing = views(detector.pixel_format, image, finding, _SIDE)
        return {
            "file": image_name(image.names[0]),
            "image": data_url(picture, "jpeg"),
            "heat": data_url(glowing, "jpeg"),
            "label": shortened(str(found.labels[row])),
            "finding": finding,
        }

    cards = {}
    for name, rows in chosen.items():
        findings = chain.from_iterable(
            stream_findings(detector, images.take(found.kept[rows]), executor)
        )
        pairs = zip(rows, findings, strict=True)
        cards[name] = [card(row, each) for row, each in pairs if isinstance(each, Finding)]
    kinds = sorted(found.metrics["by_kind"].items(), key=lambda pair: pair[1]["rate"])
    return render(
        "detector.html",
        model=detector,
        metrics=found.metrics,
        held_out=held_out,
        kinds=[(shortened(name), own) for name, own in kinds],
        curves=tables.curve_charts([found.metrics["curves"]] * (found.metrics["auroc"] != 1)),
        **cards,
    )
