"""`patchpool threshold`."""

from typing import Any

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, flag
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.cli.terminal import show_result
from patchpool.errors import OptionError
from patchpool.messages import naming


@click.command(cls=Sectioned, everyday=("--positive", "--recall", "--false-alarms"))
@flags.model
@click.argument("data", required=False)
@flag("--positive", "CLASS", str, "The class or tag that must not be missed.")
@flag("--recall", "R", float, "The share of that class to catch, such as 0.99.")
@flag("--false-alarms", "SHARE", float, "The share of other images that may be taken for it.")
@flag("--score", "S", float, "Set it by hand: a detector's score, or that class's probability.")
@flags.output("MODEL", "Write the model with that threshold.", required=False)
@flags.json
@flags.good
@flags.input_range
@flags.skip_unreadable
@flags.reading
@flags.resources
def threshold(
    model_path: str,
    data: str | None,
    positive: str | None,
    recall: float | None,
    false_alarms: float | None,
    score: float | None,
    output: str | None,
    json: bool,
    good: tuple[str, ...],
    input_range: flags.Range,
    reading: Values,
    resources: Values,
    **skipping: Any,
) -> None:
    """Trade misses against false alarms, without training again.

    DATA is new labelled images to judge by, in place of those held out in training. With no other
    flag, the threshold is then chosen again for the model's own target.
    """
    from patchpool.cli.reading import read_test_set
    from patchpool.cli.wording import threshold_lines
    from patchpool.evaluation import thresholding
    from patchpool.model.storage import load_model, save_model
    from patchpool.training.options import check_rates

    check_rates(false_alarms, recall)
    if score is not None and (recall or false_alarms):
        raise OptionError("--score sets the threshold by hand, so give no other target with it")
    check_outputs([output], [data, reading.get("images")])  # The output may replace the model.
    check_formats(model=output)
    task = (model := load_model(model_path)).task
    with naming(model_path):
        task.allow(threshold=True, positive=positive is not None, good=good)
    if data is not None and not (recall or false_alarms or score is not None):
        recall, false_alarms = task.own_target(positive)
    chooses = bool(recall or false_alarms or score is not None)
    if output is not None and not chooses:
        raise OptionError("Give --recall, --false-alarms or --score, for the threshold to write")
    with session(resources, bars=data is not None) as executor:
        if data is not None:
            images = read_test_set(model, data, input_range, reading)
            model = thresholding.judged_on(model, images, executor, good=good, **skipping)
        with naming(data or model_path):
            listed = score is None or model.held_out is not None
            number = task.positive(
                positive, thresholding.kept_scores(model).truth if listed else ()
            )
            if score is not None:
                model = thresholding.with_value(model, number, score)
            elif chooses:
                model = thresholding.with_threshold(model, number, recall, false_alarms)
            values = model.describe() | {
                "positive": task.names[number],
                "trade_offs": thresholding.trade_offs(model, number) if listed else [],
                "on_new_images": data is not None,
            }
    lines = threshold_lines(model.task, values)
    if output is not None:
        save_model(model, output)
        lines += ["", f"Saved {output}."]
    elif chooses:
        lines += ["", "Nothing was saved. To keep this threshold, add -o MODEL."]
    else:
        lines += ["", "To set one, add --recall, --false-alarms or --score, and -o MODEL."]
    show_result(values, lines, json=json)
