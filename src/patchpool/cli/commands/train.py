"""`patchpool train`."""

from collections.abc import Callable
from dataclasses import fields
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, flag
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.errors import OptionError
from patchpool.training.options import DetectorOptions, Options, SegmenterOptions

if TYPE_CHECKING:
    from patchpool.cli.training import Trainer


@click.command(cls=Sectioned)
@click.argument("data")
@flags.output("MODEL", "The model file to write, such as model.safetensors.")
@flag("--test", "DATA", str, "Score the saved model on these images.")
@flag("--report", "FILE", str, "Write an HTML report on the test or held-out images.")
@flags.json
@flags.switch("--anomaly", "Learn from good images alone, and find anything unlike them.")
@flags.detecting
@flags.switch("--segment", "Learn a class for every pixel, from masks or strokes.")
@flags.segmenting
@flags.measuring
@flags.training
@flags.input_range
@flags.reading
@flags.drawing
@flags.resources
def train(
    data: str,
    output: str,
    test: str | None,
    report: str | None,
    json: bool,
    anomaly: bool,
    detecting: Values,
    segment: bool,
    segmenting: Values,
    measuring: Values,
    input_range: flags.Range,
    training: Values,
    reading: Values,
    resources: Values,
) -> None:
    """Train a model on labelled images.

    DATA is a folder of class folders, an archive of one, a table of paths and labels, or an .npz
    file. With --segment, it holds images and their masks, or is the scene or folder of scenes that
    --polygons were drawn on.

    \b
    Most runs need only -o:
      patchpool train photos -o model.safetensors
      patchpool train tags.csv --tags -o model.safetensors
      patchpool train normal-images --anomaly -o model.safetensors
      patchpool train images-and-masks --segment -o model.safetensors
    """
    from patchpool.cli.next_commands import Source
    from patchpool.cli.reading import read_aloud, read_companion
    from patchpool.cli.training import train_and_show

    kinds = {"anomaly": anomaly, "segment": segment}
    kinds |= {name: reading[name] for name in ("regression", "tags")}
    given = training | detecting | segmenting | measuring
    trainer = _trainer([name for name in kinds if kinds[name]], given)
    looking = {name: training.get(name) for name in ("crop", "bands", "size")}
    to_repeat = reading | looking | {"input_range": input_range}
    reading |= trainer.task.reading
    further = reading.get("images"), reading.get("polygons"), detecting.get("ignore")
    check_outputs([output, report], [data, test, *further])
    check_formats(model=output, report=report)
    with session(resources, repeats_cautions=not json) as executor:
        dataset = read_aloud(data, input_range, **reading)
        test_set = dataset.test
        if test is not None:
            test_set = read_companion(test, data, dataset, input_range, reading)
        if report and test_set is None and training.get("holdout") == 0:
            raise OptionError("--report needs held-out images or --test, so --holdout cannot be 0")
        source = Source(data, test, to_repeat, (test_set or dataset).images.names[0])
        train_and_show(dataset, test_set, trainer, executor, output, report, source, json=json)


def _trainer(kinds: list[str], given: Values) -> "Trainer":
    """Turn the flags into a task and its options. `kinds` are the flags that name a task."""
    from patchpool.cli.training import one_class, outlining, supervised
    from patchpool.tasks import Regression, Tagging

    plans: dict[str, tuple[Any, Callable[[Any], Trainer]]] = {
        "": (Options, supervised),
        "regression": (Options, partial(supervised, task=Regression)),
        "tags": (Options, partial(supervised, task=Tagging)),
        "anomaly": (DetectorOptions, one_class),
        "segment": (SegmenterOptions, outlining),
    }
    kind, *others = kinds or [""]
    options, plan = plans[kind]
    given = {name: value for name, value in given.items() if value != ()}
    for name in [*sorted(given.keys() - {each.name for each in fields(options)}), *others]:
        if options is not Options or name in others:
            raise OptionError(f"`{name}` does not apply to --{kind}")
        if name in ("good", "false_alarms"):
            raise OptionError(
                "--good and --false-alarms go with --anomaly. To set a classifier's false alarms, "
                "train it, and then run patchpool threshold"
            )
        homes = [f"--{each}" for each in plans if hasattr(plans[each][0], name)]
        raise OptionError(f"`{name}` goes with {' or '.join(homes)}")
    return plan(options(**given))
