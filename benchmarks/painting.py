"""Measure `paint`: python benchmarks/painting.py SETS_FOLDER [--only loop delay memory]

In the loop, a simulated user paints on a few training images for ten rounds, each time on the
method's own largest errors. The score is on whole test images. The other parts run the command.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import urllib.request
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product, repeat
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from peers.markdown import print_table
from peers.segmenters import UNLABELLED, Forest
from PIL import Image
from scipy import ndimage
from segmentation import SETS, mean_iou, read
from skimage.morphology import disk, skeletonize

from patchpool.images.entries import MemoryEntry
from patchpool.model.outlining import outline
from patchpool.painting.classes import Classes
from patchpool.painting.editing import Painting
from patchpool.painting.pixels import Pixels
from patchpool.painting.strokes import Strokes
from patchpool.painting.tutor import Tutor
from patchpool.shards import open_executor
from patchpool.training.options import SegmenterOptions

ROUNDS, STROKES_A_ROUND, PAINTED, SCORED = 10, 4, 4, 6
REACH, BRUSH = 24, disk(2)  # A stroke runs so far each way, and is 5 pixels wide.
AROUND = np.ones((3, 3))
Arrays = list[np.ndarray]


class Ours:
    """The page's own learning, which is left to finish after each round."""

    def __init__(self, images: Arrays, classes: int, seed: int) -> None:
        named = Classes()
        for number in range(classes):
            named = named.adding(str(number))
        self.now = Painting(named, {})
        pixels = Pixels([MemoryEntry("", each) for each in images], None, None)
        self.tutor = Tutor(lambda: self.now, pixels, SegmenterOptions(seed=seed), 1, math.inf)

    def fit(self, images: Arrays, masks: Arrays) -> None:
        painted = {row: own for row, each in enumerate(masks) if (own := Strokes.of(each)).cells}
        self.now = self.now._replace(masks=painted)
        while self.tutor.work():
            pass

    def predict(self, images: Arrays) -> Arrays:
        model, maps = self.tutor.model, self.tutor.maps.scratch
        return [outline(model, each, maps).classes for each in images]


class CachingForest(Forest):
    def __init__(self, *_: object) -> None:
        super().__init__()
        self.known: dict[int, np.ndarray] = {}

    def features(self, image: np.ndarray) -> np.ndarray:
        if id(image) not in self.known:
            self.known[id(image)] = super().features(image)
        return self.known[id(image)]


def largest_errors(truth: Arrays, found: Arrays, strokes: Arrays) -> list[tuple]:
    """List patches of one class that are wrong and unpainted, as (area, class, image, where)."""
    patches = []
    for row, (true, own, painted) in enumerate(zip(truth, found, strokes, strict=True)):
        is_wrong = (own != true) & (true != UNLABELLED) & (painted == UNLABELLED)
        for number in np.unique(true[is_wrong]).tolist():
            labels = ndimage.label(is_wrong & (true == number), AROUND)[0]
            areas = np.bincount(labels.ravel())[1:]
            for at in np.argsort(-areas)[:STROKES_A_ROUND]:
                patches.append((int(areas[at]), number, row, labels == at + 1))
    return sorted(patches, key=lambda patch: -patch[0])


def stroke_on(patch: np.ndarray) -> np.ndarray:
    """Follow a patch's middle line, from where it is thickest."""
    line, depth = skeletonize(patch), ndimage.distance_transform_edt(np.pad(patch, 1))[1:-1, 1:-1]
    (stroke := np.zeros_like(patch)).flat[(depth * (1 + 1000 * line)).argmax()] = True
    return ndimage.binary_dilation(ndimage.binary_dilation(stroke, AROUND, REACH, line), BRUSH)


def paint_rounds(method: Any, images: Arrays, truth: Arrays, rounds: int) -> Iterator[int]:
    """Yield the count of strokes after each round. The first has a stroke of every class."""
    strokes, count = [np.full_like(each, UNLABELLED) for each in truth], 0
    for turn in range(rounds):
        patches = largest_errors(truth, method.predict(images) if turn else strokes, strokes)
        firsts = {} if turn else {patch[1]: at for at, patch in reversed(list(enumerate(patches)))}
        order = list(dict.fromkeys([*firsts.values(), *range(len(patches))]))
        for at in order[: max(STROKES_A_ROUND * (turn + 1) - count, len(firsts))]:
            _, number, row, patch = patches[at]
            strokes[row][stroke_on(patch) & (truth[row] == number)] = number
            count += 1
        method.fit(images, strokes)
        yield count


def spread(pairs: tuple[Arrays, Arrays], count: int, start: float = 0) -> list[Arrays]:
    rows = ((np.arange(count) + start) * len(pairs[0]) / count).astype(int)
    return [[own[row] for row in rows] for own in pairs]


def loop(sets: Path, names: list[str], tuning: bool, seed: int) -> Iterator[list]:
    """Set | Forest, 20 strokes | Forest, 40 | patchpool, 20 | patchpool, 40 | Reached with half"""
    rows = []
    for name in names:
        train = read(sets / "segment" / name / "train")
        images, truth = spread(train, PAINTED)
        test = spread(train, PAINTED, 0.5) if tuning else read(sets / "segment" / name / "test")
        others, masks = spread(test, min(SCORED, len(test[0])))
        classes, row = max(each[each != UNLABELLED].max() for each in truth) + 1, []
        for kind in (CachingForest, Ours):
            method = kind(images, classes, seed)
            for turn, _ in enumerate(paint_rounds(method, images, truth, ROUNDS), 1):
                if turn in (ROUNDS // 2, ROUNDS):
                    row.append(mean_iou(masks, method.predict(others)))
        rows.append(row)
        yield [name, *(f"{each:.1f}" for each in row), "yes" if row[2] >= row[1] else "no"]
    row = np.mean(rows, axis=0)
    yield ["Mean", *(f"{each:.1f}" for each in row), "yes" if row[2] >= row[1] else "no"]


@contextmanager
def served(folder: Path, threads: int) -> Iterator[tuple[Callable[..., Any], int]]:
    """Run the command, and yield a way to ask it things, with its process's number."""
    command = [sys.executable, "-m", "patchpool", "paint", folder, "--no-browser"]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(link: str, path: str, **values: Any) -> Any:
        content = opener.open(link + path, json.dumps(values).encode() if values else None).read()
        return json.loads(content) if values else content

    command += ["--threads", str(threads)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=folder) as server:
        try:
            yield partial(ask, server.stdout.readline().split()[-1]), server.pid
        finally:
            server.kill()


def until_shown(ask: Callable[..., Any], row: int, side: int, level: int = 0) -> None:
    """Do as the page does, until it has the tiles of a model that knows every stroke."""
    view, state = {"row": row, "box": [0, 0, side, side], "level": level}, {"stamp": None}
    while not (state.get("fresh") and state["classified"]):
        state = ask("state", tab="", view=view, since=state["stamp"])
    for layer, *at in product(("strokes", "classes"), *[range(-(-side // (512 << level)))] * 2):
        ask(f"tile/{layer}/{row}/{level}/{at[0]}/{at[1]}")


def start_painting(ask: Callable[..., Any]) -> None:
    for number, name in enumerate("ab"):
        ask("class/add", name=name)
        ask(
            "paint", row=0, points=[[99 * number + 9, 9], [99 * number + 9, 99]], width=7, name=name
        )


def mosaic(sets: Path) -> np.ndarray:
    return np.tile(read(sets / "segment/weeds/test")[0][0], (3, 2, 1))[:1024, :1024]


def delay(sets: Path, threads: int) -> Iterator[list]:
    """Threads | Load before | Stroke saved, s | Median until shown, s | Slowest of 12, s"""
    load, rng, times = os.getloadavg()[0], np.random.default_rng(0), []
    with tempfile.TemporaryDirectory() as folder:
        Image.fromarray(mosaic(sets)).save(Path(folder) / "a.png")
        with served(Path(folder), threads) as (ask, _):
            start_painting(ask)
            until_shown(ask, 0, 1024)
            for turn in range(12):
                time.sleep(rng.uniform(0, 1))  # So strokes come at any point of the learning.
                points = (rng.uniform(100, 900, 2) + rng.normal(0, 5, (40, 2)).cumsum(0)).tolist()
                start = time.perf_counter()
                ask("paint", row=0, points=points, width=7, name="ab"[turn % 2])
                saved = time.perf_counter() - start
                until_shown(ask, 0, 1024)
                times.append([saved, time.perf_counter() - start])
    figures = load, *np.median(times, axis=0), np.max(times)
    yield [str(threads), *(f"{each:.2f}" for each in figures)]


def memory(sets: Path, threads: int) -> Iterator[list]:
    """Folder | Images visited | Peak memory, MB | Masks on disk, kB"""

    def row(title: str, visited: int, process: int, folder: Path) -> list[str]:
        peak = Path(f"/proc/{process}/status").read_text().split("VmHWM:")[1].split()[0]
        size = sum(each.stat().st_size for each in (folder / "masks").iterdir())
        return [title, f"{visited:,}", f"{int(peak) / 1e3:,.0f}", f"{size / 1e3:,.0f}"]

    pixels = mosaic(sets)
    with tempfile.TemporaryDirectory() as name:
        Image.fromarray(pixels).save(first := (folder := Path(name)) / "0.jpg")
        for number in range(1, 1000):
            (folder / f"{number}.jpg").hardlink_to(first)
        with served(folder, threads) as (ask, process):
            start_painting(ask)
            for at in range(1, 1000):
                ask("paint", row=at, points=[[at, at]], width=7, name="ab"[at % 2])
                if at in (249, 999):
                    until_shown(ask, at, 1024)
                    yield row("1,000 of 1 megapixel", at + 1, process, folder)
    with tempfile.TemporaryDirectory() as name:
        tiles, folder = repeat(zlib.compress(pixels[:512, :512].tobytes()), 40 * 40), Path(name)
        layout = {"shape": (20_000, 20_000, 3), "dtype": "u1", "tile": (512, 512)}
        tifffile.imwrite(folder / "a.tif", tiles, compression="zlib", **layout)
        with served(folder, threads) as (ask, process):
            start_painting(ask)
            ask("tile/image/0/6/0/0")
            ask("paint", row=0, points=[[0, 20_000], [20_000, 0]], width=30, name="a")
            until_shown(ask, 0, 20_000, 5)
            yield row("One of 20,000×20,000", 1, process, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, metavar="SETS_FOLDER")
    parts = ("loop", "delay", "memory")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--names", nargs="+", default=SETS, help="of the sets to paint on")
    parser.add_argument("--tuning", action="store_true", help="Score on other training images")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--threads", type=int, default=2, help="For the command")
    options = parser.parse_args()
    for name in options.only:
        part, given = globals()[name], [options.threads]
        if part is loop:
            given = [options.names, options.tuning, options.seed]
        with open_executor(threads=1):  # It holds BLAS to one thread.
            print_table(name, part.__doc__.split(" | "), part(options.sets, *given))


if __name__ == "__main__":
    main()
