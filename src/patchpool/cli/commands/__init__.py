"""One file a command. Each imports the library only when it runs, so that `--help` is quick."""

from importlib import import_module

import click

from patchpool import __version__
from patchpool.cli.help import COMMAND_SECTIONS, SectionedGroup


@click.group(cls=SectionedGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="patchpool %(version)s")
def patchpool() -> None:
    """Train small, explainable models on a CPU, to sort, tag, measure and outline images, or to
    find what is unusual in them.

    \b
    With a folder that holds a folder of images for each class:
      patchpool train FOLDER -o model.safetensors
      patchpool predict model.safetensors IMAGE...

    For a command's flags, run patchpool COMMAND --help.
    """


for _name in " ".join(COMMAND_SECTIONS.values()).split():
    patchpool.add_command(getattr(import_module(f"{__name__}.{_name}"), _name))
