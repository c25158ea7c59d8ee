"""Feed a reader random input: python tests/fuzz.py tables|layouts|models MINUTES

Each input must give a sound result or a clear refusal. The seed of any other outcome is printed.
"""

import json
import random
import re
import shutil
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import numpy as np
import safetensors.numpy
from image_files import noise, save

from patchpool import PatchPoolAnomalyDetector, PatchPoolError, read_dataset
from patchpool.cli.wording import model_lines
from patchpool.images import as_images
from patchpool.model import storage
from patchpool.model.prediction import predict
from patchpool.shards import open_executor

FOLDERS = [
    "train",
    "test",
    "val",
    "Train_1",
    "seg_test",
    "images",
    "masks",
    "data",
    "cat",
    "dog",
    ".x",
    "1",
    "2",
    "set_a",
    "é",
    "cat_train",
]
FILES = ["0.png", "1.png", "1.jpg", "0_mask.png", "a.b.png", "c1.png", "IM1", ".png", "x.xml"]
TITLES = [
    "path",
    "id",
    "label",
    "y",
    "x",
    "split",
    "is_valid",
    "group",
    "cat",
    "dog",
    "patient_id",
    "unknown",
    "tags",
    "",
    "1",
]
CELLS = [
    *FILES,
    *FOLDERS,
    "",
    "0",
    "1",
    "c1",
    "1,5",
    "a|b",
    "[1]",
    "'-1",
    '"',
    "\0",
    "http://h/0.png?a",
]
ODD_VALUES = [
    None,
    True,
    0,
    -1,
    1,
    2,
    3,
    10**9,
    10**30,
    1e308,
    float("nan"),
    "",
    "x",
    [],
    {},
    [0],
    [[]],
]
OPTIONS = {
    "label_from": ["(.)", "/(.+)/", "^([^/]+)/"],
    "group_from": [r"(\d)"],
    "label_column": TITLES,
    "path_column": TITLES,
    "split_column": ["none", "split", "is_valid"],
    "split": ["train", "val", "test"],
    "regression": [True],
    "exclude": ["*.jpg"],
}


def table_text(rng, suffix):
    titles = rng.sample(TITLES, rng.randint(1, 4))
    pools = [FILES[:4], *(rng.sample(CELLS, rng.randint(1, 4)) for _ in titles[1:])]
    rows = [
        [rng.choice(pool if rng.random() < 0.95 else CELLS) for pool in pools]
        for _ in range(rng.randint(0, 14))
    ]
    if suffix == "jsonl":
        lines = [
            json.dumps(
                dict(zip(titles, row, strict=True))
                if rng.random() < 0.95
                else rng.choice(ODD_VALUES)
            )
            for row in rows
        ]
    else:
        lines = list(map(rng.choice(",,,;\t| ").join, [titles] * rng.randint(0, 1) + rows))
    text = rng.choice(["\n", "\r\n"]).join(lines)
    at = rng.randint(0, len(text))
    return (
        text
        if rng.random() < 0.7
        else text[:at] + rng.choice(',;"\n /') + text[at + rng.randint(0, 3) :]
    )


def read(rng, path):
    options = {name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.08}
    try:
        dataset = read_dataset(path, **options)
    except PatchPoolError as error:
        assert "damaged or unsupported" not in str(error), error
        return None
    assert len(dataset.images) == len(dataset.labels) > 0
    return None if options else dataset


def tables(rng, folder):
    for name in () if (folder / FILES[0]).exists() else [*FILES, "train/c2.png", "test/c2.png"]:
        save(folder / name, noise(4, 4), format="PNG")
    path = folder / f"train.{rng.choice(['csv', 'csv', 'txt', 'jsonl'])}"
    path.write_text(table_text(rng, path.suffix[1:]), "utf-8", newline="")
    read(rng, path)


def layouts(rng, folder):
    shutil.rmtree(root := folder / "data", ignore_errors=True)
    levels = [rng.sample(FOLDERS, rng.randint(1, 3)) for _ in range(rng.randint(0, 3))]
    for _ in range(rng.randint(1, 14)):
        place = root.joinpath(*(rng.choice(names) for names in levels if rng.random() < 0.9))
        save(place / rng.choice(FILES), noise(4, 4) * rng.randint(0, 1), format="PNG")
        if rng.random() < 0.05:
            (place / rng.choice(["train.csv", "a.csv", "test.csv"])).write_text(
                table_text(rng, "csv"), "utf-8"
            )
    if (dataset := read(rng, root)) and not any(root.rglob("*.csv")):
        notes = " ".join(dataset.notes)
        sizes = re.findall(r"\b(?:train|val|test) \((\d+)\)", notes) or [len(dataset.labels)]
        ignored = re.findall(r"Ignored (?:the \w+ split, of )?(\d+)", notes)
        assert sum(map(int, [*sizes, *ignored])) == sum(
            path.is_file() for path in root.rglob("*")
        ), notes


def changed(rng, value):
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        if rng.random() < 0.1:
            del value[key]
        else:
            value[key] = changed(rng, value[key])
        return value
    return rng.choice(ODD_VALUES)


def models(rng, folder):
    if not (detector := folder / "detector").exists():
        PatchPoolAnomalyDetector(size=64).fit(noise(12, 20, 20, 3)).save(detector)
    stored = sorted(Path(__file__).parent.glob("stored/*/*.safetensors"))
    record, arrays = storage._read(rng.choice([*stored, *[detector] * 5]))
    del record["checksum"]
    name = rng.choice(sorted(arrays))
    if (how := rng.randrange(8)) < 3:
        record = changed(rng, record)
    elif how == 3:
        del arrays[name]
    elif how == 4 and arrays[name].size:
        arrays[name].flat[rng.randrange(arrays[name].size)] = np.array(
            rng.choice([-1, 0, 200, 1e9, np.inf])
        ).astype(arrays[name].dtype)
    else:
        array = arrays[name]
        arrays[name] = np.ascontiguousarray(
            rng.choice(
                [
                    array[1:],
                    array[:0],
                    array.T,
                    array[None],
                    array[..., 1:],
                    array.astype("f8"),
                    array.astype("i2"),
                ]
            )
        )
    if isinstance(record, dict):
        record["checksum"] = storage._checksum(json.loads(json.dumps(record)), arrays)
    (path := folder / "model").write_bytes(
        safetensors.numpy.save(arrays, {"patchpool": json.dumps(record)})
    )
    try:
        model = storage.load_model(path)
    except PatchPoolError:
        return
    model_lines(model.task, model.describe())
    with open_executor(threads=1) as executor:
        predict(model, as_images([noise(20, 20, model.pixel_format.input_bands)]), executor)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    reader, end, seed, seen = (
        globals()[sys.argv[1]],
        time.monotonic() + 60 * float(sys.argv[2]),
        0,
        set(),
    )
    with tempfile.TemporaryDirectory() as scratch:
        while time.monotonic() < end:
            try:
                reader(random.Random(seed := seed + 1), Path(scratch))
            except Exception as error:
                cause = error
                while cause.__cause__ or cause.__context__:
                    cause = cause.__cause__ or cause.__context__
                if (place := traceback.extract_tb(cause.__traceback__)[-1][:2]) not in seen:
                    print(f"Seed {seed}, at {place}: {error!r}"[:600], flush=True)
                seen.add(place)
    print(f"Tried {seed:,} inputs, and found {len(seen)} faults.")
    sys.exit(bool(seen))
