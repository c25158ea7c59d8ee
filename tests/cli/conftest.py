import io
import json
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple

import pytest
from PIL import Image
from synthetic import SMALL, stripes

from patchpool.cli import run


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def rows(self):
        def refuse(constant):
            raise AssertionError(f"{constant} is not JSON")

        return [json.loads(line, parse_constant=refuse) for line in self.out.splitlines()]

    @property
    def values(self):
        assert self.status == 0, self.err
        (values,) = self.rows
        return values


@pytest.fixture(scope="session")
def cli():
    """Run a command in this process."""

    def cli(*arguments):
        with redirect_stdout(io.StringIO()) as out, redirect_stderr(io.StringIO()) as err:
            status = run([str(argument) for argument in arguments])
        return Result(status, out.getvalue(), err.getvalue())

    return cli


@pytest.fixture(scope="session")
def small():
    """Flags for a model that trains in a moment."""
    return [f"--{name.replace('_', '-')}={value}" for name, value in SMALL.items()]


@pytest.fixture(scope="session")
def write_classes():
    """Write stripes into class folders. A class whose name is None is left out."""

    def write(root, names=("across", "rising", "falling"), per_class=20, seed=0, noise=20):
        images, _ = stripes(per_class, len(names), seed=seed, noise=noise)
        for index, image in enumerate(images):
            if (name := names[index % len(names)]) is not None:
                (root / name).mkdir(parents=True, exist_ok=True)
                Image.fromarray(image).save(root / name / f"{index:03}.png")
        return root

    return write


@pytest.fixture(scope="session")
def train_set(tmp_path_factory, write_classes):
    return write_classes(tmp_path_factory.mktemp("train"))


@pytest.fixture(scope="session")
def test_set(tmp_path_factory, write_classes):
    return write_classes(tmp_path_factory.mktemp("test"), per_class=12, seed=1)


@pytest.fixture(scope="session")
def model(tmp_path_factory, cli, train_set, small):
    path = tmp_path_factory.mktemp("model") / "stripes.safetensors"
    assert cli("train", train_set, "-o", path, *small).status == 0
    return path
