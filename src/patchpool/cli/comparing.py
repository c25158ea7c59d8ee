"""A comparison of two models, as lines that a person can read."""

from patchpool.cli.wording import table
from patchpool.evaluation.comparison.wording import TITLES, figure_cells, scope
from patchpool.messages import counted
from patchpool.tasks.task import Values

_MOST_LISTED = 10  # Of each kind of change.


def comparison_lines(values: Values) -> list[str]:
    """Word the changed answers, the figures, and last the verdict, where it stays in view."""
    lines = [scope(values)]
    for kind, title in TITLES.items():
        if changes := [each for each in values["changes"] if each["change"] == kind]:
            names = ["path", *["truth"] * bool(changes[0]["truth"]), "old", "new"]
            rows = [[each[name] for name in names] for each in changes[:_MOST_LISTED]]
            rest = len(changes) - len(rows)
            lines += ["", f"{title}: {counted(len(changes), 'image')}"]
            lines += table([list(map(str.capitalize, names)), *rows], "<" * len(names))
            lines += [f"  and {rest:,} more (--json has them all)"] * bool(rest)
    header = ("", "Old", "New", "Difference", "95% interval", "New model")
    figures = table([header, *map(figure_cells, values["figures"])], "<>>>><")
    return [*lines, "", *figures, "", values["conclusion"]]
