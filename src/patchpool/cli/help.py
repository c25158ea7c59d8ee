"""The layout of `--help`: everyday flags and commands first, and the others under headings."""

from collections.abc import Collection
from typing import Any

import click

_FLAG_SECTIONS = {
    "Other than one class for each image": "--tags --regression --anomaly --segment",
    "Labels and groups": "--label-from --label-column --group-from --group-column --split-column",
    "Misses and false alarms": "--positive --recall --false-alarms",
    "Anomaly detectors": "--good --ignore",
    "Segmenters": "--classes --unlabelled --polygons --background --any-resolution",
    "Measuring objects and flaws": "--min-area --pixel-size --split-touching",
    "Finding and reading images": (
        "--images --path-column --exclude --keep-masks --zip-encoding --skip-unreadable --crop "
        "--bands --input-range"
    ),
    "Computing": "--threads --memory --work-dir --scheduler",
    "The method (chosen for you, if left out)": (
        "--size --symmetry --class-weight --holdout --seed --sample --atoms --start-atoms "
        "--features --decay --pooling --grid --penalty"
    ),
}
_FEWEST_IN_SECTIONS = 10
COMMAND_SECTIONS = {
    "Start here": "demo train predict explain",
    "Check and adjust a model": "evaluate report inspect compare threshold adapt",
    "Make and check labels": "label paint review",
    "More": "scan embed export reproduce",
}


class Sectioned(click.Command):
    """Lists its flags by section. Those in none, or that are `everyday` for it, come first."""

    def __init__(self, *arguments: Any, everyday: Collection[str] = (), **more: Any) -> None:
        super().__init__(*arguments, **more)
        self._everyday = everyday

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        if len(options) < _FEWEST_IN_SECTIONS:
            return super().format_options(ctx, formatter)
        rest = {each.opts[-1]: each.get_help_record(ctx) for each in options}
        sections = {
            title: [rest.pop(n) for n in names.split() if n in rest and n not in self._everyday]
            for title, names in _FLAG_SECTIONS.items()
        }
        for title, records in {"Options": list(rest.values()), **sections}.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(filter(None, records), col_max=24)


class SectionedGroup(click.Group):
    """Lists its commands by section, each with the whole first line of its help."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, names in COMMAND_SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [
                        (name.ljust(width), self.commands[name].get_short_help_str(200))
                        for name in names.split()
                    ]
                )
