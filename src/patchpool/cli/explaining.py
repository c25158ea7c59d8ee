"""`explain`'s work: a picture of each image, with what to print about it."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from patchpool.cli.rows import Row, finding_rows, text_line
from patchpool.errors import DataError
from patchpool.files import replacing
from patchpool.images import Images
from patchpool.messages import number_text
from patchpool.model.detector import Detector
from patchpool.model.findings import stream_findings
from patchpool.model.model import Model
from patchpool.model.task import Classification
from patchpool.report import save_explanation
from patchpool.report.figure import picture_format
from patchpool.report.flaw_picture import draw_finding
from patchpool.shards import Executor


def explain_each(
    model: Model | Detector,
    images: Images,
    paths: list[Path],
    output: int | None,
    executor: Executor,
) -> Iterator[tuple[Row, str] | str]:
    """Yield each image's values and line of text, or why it cannot be used."""
    singles = ((images.take(slice(at, at + 1)), path) for at, path in enumerate(paths))
    if isinstance(model, Detector):
        findings = chain.from_iterable(stream_findings(model, images, executor))
        for (image, path), found in zip(singles, findings, strict=True):
            if isinstance(found, str):
                yield found
                continue
            with replacing(path) as draft:
                draft.write_bytes(
                    draw_finding(model.pixel_format, image, found, picture_format(path))
                )
            (row,) = finding_rows(image.names, [found])
            yield row | {"picture": str(path)}, f"Wrote {path}. {text_line(row)}"
        return
    for image, path in singles:
        try:
            yield _explained(model, image, path, output)
        except DataError as error:
            yield str(error)


def _explained(model: Model, image: Images, path: Path, output: int | None) -> tuple[Row, str]:
    found = save_explanation(model, image, path, output=output)
    name = model.task.names[found.output] if isinstance(model.task, Classification) else None
    score, constant, boxes = found.score, found.constant, [list(box) for box in found.boxes]
    values = {"path": image.names[0], "label": name, "score": score, "constant": constant}
    subject = "The predicted value" if name is None else f"The score for {name}"
    parts = f"{score - constant:.4g} from the map, and a constant of {number_text(constant)}"
    return values | {
        "boxes": boxes,
        "picture": str(path),
    }, f"Wrote {path}. {subject} is {number_text(score)}: {parts}."
