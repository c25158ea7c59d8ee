"""`explain`'s work: a picture of each image, with what to print about it."""

from collections.abc import Iterator
from contextlib import closing
from functools import partial, singledispatch
from pathlib import Path
from typing import cast

from patchpool.cli.rows import Row, prediction_rows, text_line
from patchpool.errors import DataError
from patchpool.files import replacing
from patchpool.images import Images
from patchpool.messages import number_text
from patchpool.model.model import Model
from patchpool.model.network_head import NetworkHead
from patchpool.model.one_class import OneClassHead
from patchpool.model.outlining import map_images
from patchpool.model.prediction import stream_predictions
from patchpool.report import save_explanation
from patchpool.report.figure import picture_format
from patchpool.report.flaw_picture import draw_finding
from patchpool.report.outline_picture import draw_outline, view_outline
from patchpool.shards import Executor
from patchpool.tasks import Detection, Segmentation

Told = tuple[Row, str] | str  # An image's values and line of text, or why it cannot be used.


@singledispatch
def explain_each(
    head: object, model: Model, images: Images, paths: list[Path], output: int | None, _: Executor
) -> Iterator[Told]:
    """Draw each image's evidence. A head that is not linear registers its own way."""
    for at, path in enumerate(paths):
        try:
            found = save_explanation(model, image := images.take([at]), path, output=output)
        except DataError as error:
            yield str(error)
            continue
        name = model.task.names[found.output] if len(model.task.classes) else None
        score, constant, boxes = found.score, found.constant, [list(box) for box in found.boxes]
        values = {"path": image.names[0], "label": name, "score": score, "constant": constant}
        subject = "The predicted value" if name is None else f"The score for {name}"
        parts = f"{score - constant:.4g} from the map, and a constant of {number_text(constant)}"
        line = f"Wrote {path}. {subject} is {number_text(score)}: {parts}."
        yield values | {"boxes": boxes, "picture": str(path)}, line


@explain_each.register
def _(
    head: OneClassHead, model: Model, images: Images, paths: list[Path], _: None, executor: Executor
) -> Iterator[Told]:
    task, left = cast(Detection, model.task), iter(paths)
    for run, found in stream_predictions(model, images, executor):
        for at, (row, path) in enumerate(
            zip(prediction_rows(task, run.names, found), left, strict=False)
        ):
            if at in found.failures:
                yield found.failures[at]
                continue
            finding, kind = task.finding(found, at), picture_format(path)
            with replacing(path) as draft:
                draft.write_bytes(draw_finding(model.pixel_format, run.take([at]), finding, kind))
            yield row | {"picture": str(path)}, f"Wrote {path}. {text_line(task, row)}"


@explain_each.register
def _(
    head: NetworkHead,
    model: Model,
    images: Images,
    paths: list[Path],
    output: int | None,
    executor: Executor,
) -> Iterator[Told]:
    task, left = cast(Segmentation, model.task), iter(paths)
    with closing(map_images(partial(view_outline, output=output), model, images, executor)) as runs:
        for run, views, failures in runs:
            for at, (name, view, path) in enumerate(zip(run.names, views, left, strict=False)):
                if view is None:
                    yield failures[at]
                    continue
                row = {"path": name, **view.row}
                with replacing(path) as draft:
                    draft.write_bytes(draw_outline(task, name, view, picture_format(path)))
                yield row | {"picture": str(path)}, f"Wrote {path}. {text_line(task, row)}"
