"""`patchpool threshold`."""

import click

from patchpool import progress
from patchpool.cli import flags
from patchpool.cli.flags import flag
from patchpool.cli.listeners import choose_listener
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.cli.terminal import show_result
from patchpool.errors import OptionError
from patchpool.messages import naming


@click.command()
@flags.model
@flag("--positive", "CLASS", str, "The class that must not be missed.")
@flag("--recall", "R", float, "The share of that class to catch, such as 0.99.")
@flag("--false-alarms", "SHARE", float, "The share of other images that may be taken for it.")
@flags.output("MODEL", "Write the model with that threshold.", required=False)
@flags.json
def threshold(
    model_path: str,
    positive: str | None,
    recall: float | None,
    false_alarms: float | None,
    output: str | None,
    json: bool,
) -> None:
    """Trade misses against false alarms, without training again."""
    from patchpool.cli.wording import threshold_lines
    from patchpool.evaluation.thresholding import kept_scores, trade_offs, with_threshold
    from patchpool.model.storage import load_model, save_model
    from patchpool.training.options import check_rates

    chooses = recall is not None or false_alarms is not None
    if output is not None and not chooses:
        raise OptionError("Give --recall or --false-alarms, for the threshold to write")
    check_outputs([output], [])  # The output may replace the model.
    check_formats(model=output)
    model = load_model(model_path)
    with progress.listening(choose_listener(bars=False)), naming(model_path):
        held = kept_scores(model)
        model.task.allow(positive=positive is not None)
        number = model.task.positive(positive, held)
        check_rates(false_alarms, recall)
        model = with_threshold(model, number, recall, false_alarms) if chooses else model
        values = model.describe() | {
            "positive": model.task.names[number],
            "trade_offs": trade_offs(model, number),
        }
    lines = threshold_lines(model.task, values)
    if output is not None:
        save_model(model, output)
        lines += ["", f"Saved {output}."]
    elif chooses:
        lines += ["", "Nothing was saved. To keep this threshold, add -o MODEL."]
    show_result(values, lines, json=json)
