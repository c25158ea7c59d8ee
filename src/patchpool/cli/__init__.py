"""The command line: arguments in, text out.

`commands` declares everything and imports nothing slow. Each command's work is in its own module.
"""

import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from patchpool.cli import process
from patchpool.cli.commands import patchpool
from patchpool.cli.terminal import tell
from patchpool.errors import OptionError, PatchPoolError

DONE, BAD_DATA, BAD_USAGE = 0, 1, 2


def main() -> NoReturn:
    """Run the command in `sys.argv` as the whole work of this process, and end the process."""
    process.run_to_exit(lambda: run(sys.argv[1:]))


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    if list(arguments[:1]) == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    try:
        # Click's own `main` would print usage errors unescaped, and fail on a closed pipe.
        with patchpool.make_context("patchpool", list(arguments)) as context:
            patchpool.invoke(context)
    except click.exceptions.Exit as early:
        return early.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return BAD_USAGE
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "patchpool"
        return _fail(f"{error.format_message()} See '{command} --help'.", BAD_USAGE)
    except PatchPoolError as error:
        return _fail(str(error), BAD_USAGE if isinstance(error, OptionError) else BAD_DATA)
    except BrokenPipeError:  # The reader, such as `head`, has all that it wants.
        return DONE
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}", BAD_DATA)
    except MemoryError:
        advice = "Try a smaller --memory, which moves work to disk, or fewer --threads"
        return _fail(f"There is not enough memory. {advice}", BAD_DATA)
    return DONE


def _fail(message: str, status: int) -> int:
    heading, *items = message.split("\n  ")
    tell(f"Error: {heading}", *(f"  {item}" for item in items))
    return status
