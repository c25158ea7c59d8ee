"""Train and test with the command line on each data set, and print a Markdown table.

    python benchmarks/accuracy.py DATA_FOLDER [--fashion IDX_FOLDER] [--only RUN...] [--keep DIR]

DATA_FOLDER holds cifar10-, steel- and eurosat-train.zip and -test.zip. IDX_FOLDER holds
Fashion-MNIST's four files as published. Times cover the whole command, decoding and testing too.
"""

import argparse
import gzip
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from peers.markdown import print_table
from sklearn.datasets import load_digits

PAPER = "--preset paper --start-atoms 800 --decay 0.8 --atoms 200 --features 5370"
RUNS = [
    ("digits", ""),
    ("steel", ""),
    ("steel", "--preset fast"),
    ("steel", PAPER),
    ("eurosat", ""),
    ("eurosat", "--preset fast"),
    ("eurosat", PAPER),
    ("fashion", ""),
    ("cifar10", "--preset fast"),
    ("cifar10", ""),
    ("cifar10", "--atoms 200 --features 5370"),
    ("cifar10", "--preset accurate"),
    ("cifar10", PAPER),
]
DIGITS_TRAINED_ON = 1000


def read_idx(path: Path, header: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)


def splits_of(name: str, options: argparse.Namespace, scratch: Path) -> list[Path]:
    """Find a data set's training and test files, writing them first if it is not a zip."""
    if name not in ("digits", "fashion"):
        return [options.data / f"{name}-{split}.zip" for split in ("train", "test")]
    paths = [scratch / f"{name}-{split}.npz" for split in ("train", "test")]
    parts = (slice(DIGITS_TRAINED_ON), slice(DIGITS_TRAINED_ON, None))
    for path, part, prefix in zip(paths, parts, ("train", "t10k"), strict=True):
        if name == "digits":
            digits = load_digits()
            images, labels = digits.images[part], digits.target[part]
        else:
            images = read_idx(options.fashion / f"{prefix}-images-idx3-ubyte.gz", 16)
            images = images.reshape(-1, 28, 28)
            labels = read_idx(options.fashion / f"{prefix}-labels-idx1-ubyte.gz", 8)
        np.savez(path, images=images, labels=labels)
    return paths


def measure(name: str, flags: str, options: argparse.Namespace, scratch: Path) -> list[str]:
    train, test = splits_of(name, options, scratch)
    model = (options.keep or scratch) / f"{name}{flags.replace(' ', '')}.safetensors"
    command = [sys.executable, "-m", "patchpool", "train", train, "--test", test, "-o", model]
    started = time.perf_counter()
    process = subprocess.Popen([*command, *flags.split(), "--json"], stdout=subprocess.PIPE)
    assert process.stdout is not None
    result = json.loads(process.stdout.read())
    peak = os.wait4(process.pid, 0)[2].ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    expected = result["expected"]
    return [
        name,
        f"`{flags}`" if flags else "none",
        f"{100 * result['accuracy']:.2f}",
        "{:.1f}–{:.1f}".format(*(100 * bound for bound in expected["interval"])),
        f"{result['calibration_error']:.3f}",
        f"{result['atoms']:,}",
        f"{result['features']:,}",
        f"{result['bytes'] / 1e3:,.0f}",
        f"{time.perf_counter() - started:.0f}",
        f"{peak / 1e9:.1f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("--fashion", type=Path, metavar="IDX_FOLDER")
    parser.add_argument("--only", nargs="+", help="runs such as steel, or steel:fast, by name")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="where to leave the models")
    options = parser.parse_args()

    def wanted(name: str, flags: str) -> bool:
        words = flags.split() or ["", "auto"]
        names = {name, f"{name}:{words[1]}"}
        return bool(names & set(options.only or names)) and (name != "fashion" or options.fashion)

    header = ["Data", "Options", "Accuracy, %", "Expected, %", "Calibration error", "Atoms"]
    with tempfile.TemporaryDirectory() as scratch:
        print_table(
            "Test accuracy",
            [*header, "Features", "File, kB", "Time, s", "Peak, GB"],
            (measure(*run, options, Path(scratch)) for run in RUNS if wanted(*run)),
        )


if __name__ == "__main__":
    main()
