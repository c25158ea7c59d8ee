"""One file a command. Each imports the library only when it runs, so that `--help` is quick."""

from importlib import import_module

import click

from patchpool import __version__

_NAMES = (
    "demo label paint review train evaluate compare predict inspect threshold adapt explain report "
    "export scan embed reproduce"
)


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)


@click.group(cls=_InOrder, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="patchpool %(version)s")
def patchpool() -> None:
    """Train small, explainable image classifiers on a CPU.

    \b
    Start with:
      patchpool train FOLDER -o model.safetensors
      patchpool predict model.safetensors IMAGE...
    """


for _name in _NAMES.split():
    patchpool.add_command(getattr(import_module(f"{__name__}.{_name}"), _name))
