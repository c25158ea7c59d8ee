"""The commands to run after `train`, spelt so that they can be pasted into a shell."""

import os
import shlex
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from patchpool.cli.flags import Values
from patchpool.cli.terminal import printable
from patchpool.files import is_within
from patchpool.tasks import Task

_FOR_FINDING = ("images", "path_column", "exclude", "zip_encoding", "input_range")


class Source(NamedTuple):
    """What `train` was given, with the values of the `flags` that read it, and one `image`."""

    data: str
    test: str | None
    flags: Values
    image: str


def command_line(*words: str) -> str:
    """Quote a command for this system's shell, and start it as this process was started."""
    as_module = getattr(sys.modules["__main__"], "__package__", None) == "patchpool"
    program = ["python", "-m"] * as_module + ["patchpool"]
    return (subprocess.list2cmdline if os.name == "nt" else shlex.join)([*program, *words])


def _path(path: str) -> str:
    return os.path.join(os.curdir, path) if path.startswith("-") else path  # noqa: PTH118


def _words(flags: Values) -> Iterator[str]:
    for name, value in flags.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            yield flag
        elif value and name == "exclude":
            yield from (word for each in value for word in (flag, each))
        elif value and name == "bands":
            yield from (flag, ",".join(map(str, value)))
        elif isinstance(value, tuple) and value:
            yield from (flag, *(str(each).removesuffix(".0") for each in value))
        elif value:
            yield from (flag, str(value))


def next_lines(task: Task, model: str, source: Source) -> list[str]:
    """Word the commands that suit a task, each under a line that says what it is for."""

    def given(*names: str) -> list[str]:
        return list(_words({name: source.flags.get(name) for name in names}))

    model, data = _path(model), _path(source.data)
    # An image within an archive has no path of its own.
    is_file = printable(source.image) == source.image and os.path.isfile(source.image)  # noqa: PTH113
    finding = given(*_FOR_FINDING)  # They need not hold for the test set.
    many = [_path(source.test)] if source.test and not finding else [data, *finding]
    one = [_path(source.image), *given("input_range")]
    # Pictures that were written among the data would be trained on next time.
    folder = Path(data).resolve().parent if is_within(os.curdir, data) else Path()
    stem = _path(str(folder / Path(model).stem))
    masks = ["--masks", f"{stem}-masks"] * ("masks" in task.takes)
    steps = {
        "predict": (
            "Answer for an image, or for a folder of new ones",
            [model, *(one if is_file else many), *masks],
        ),
        "explain": (
            "See where in the image the answer comes from",
            [model, *one, "-o", f"{stem}-explained.png"] * is_file,
        ),
        "threshold": ("Trade misses against false alarms", [model] * bool(task.threshold)),
        "review": (
            "Find labels that may be wrong",
            [data, *_words(source.flags)] * task.reviewable,
        ),
        "inspect": ("See every figure and setting", [model]),
    }
    lines = ["Next:"]
    for name, (purpose, words) in steps.items():
        lines += [f"  {purpose}:", f"    {command_line(name, *words)}"] * bool(words)
    return lines
