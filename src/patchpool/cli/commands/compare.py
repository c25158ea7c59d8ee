"""`patchpool compare`."""

import click

from patchpool.cli import flags
from patchpool.cli.flags import Values, flag
from patchpool.cli.help import Sectioned
from patchpool.cli.listeners import session
from patchpool.cli.outputs import check_formats, check_outputs
from patchpool.cli.terminal import announce, show_result, tell
from patchpool.files import write_text


@click.command(cls=Sectioned)
@click.argument("paths", metavar="OLD NEW", nargs=2)
@click.argument("data")
@flags.json
@flag("--report", "HTML", str, "Write a page with the changed answers side by side.")
@flags.good
@flags.input_range
@flags.skip_unreadable
@flags.reading
@flags.drawing
@flags.resources
def compare(
    paths: tuple[str, str],
    data: str,
    json: bool,
    report: str | None,
    good: tuple[str, ...],
    input_range: flags.Range,
    skip_unreadable: bool,
    reading: Values,
    resources: Values,
) -> None:
    """Say whether a new model is better than an old one.

    Both are scored on the same labelled images, less any that either was trained on. If DATA holds
    splits, its test split is used.
    """
    from patchpool.cli.comparing import comparison_lines
    from patchpool.cli.reading import read_test_set
    from patchpool.evaluation.comparison import pipeline
    from patchpool.model.storage import load_model

    check_outputs([report], [*paths, data, reading.get("images"), reading.get("polygons")])
    check_formats(report=report)
    old, new = map(load_model, paths)
    pipeline.check_comparable(old, new)
    with session(resources) as executor:
        test = read_test_set(new, data, input_range, reading)
        found = pipeline.compare(
            old, new, test, executor, good=good, skip_unreadable=skip_unreadable
        )
        announce(found.values["warnings"])
        if report is not None:
            from patchpool.report.comparison import comparison_page

            write_text(report, comparison_page(found, executor, paths))
            tell(f"Wrote {report}.")
    show_result(found.values, comparison_lines(found.values), json=json)
