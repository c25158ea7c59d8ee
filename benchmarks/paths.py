"""Time every path, through the library and the command line, beside a peer or a floor.

    python benchmarks/paths.py [--only NAME ...] [--threads N]

A NAME is a case, or one of start, compile, threads and growth. The images are generated. It needs
Linux, for peak memory.

The library is timed warm, and its memory is how far a call raises the resident set. It is given
arrays, except to load images and to scan; those to predict are at the working size, as ONNX Runtime
needs. A command is timed once, as a whole process on files, and its memory is that process's peak.
"Start" is `python -c "import numba, PIL.Image"`. "Decoding" is plain Pillow, or tifffile for 13
bands, on the better of one thread and all. "Encoding" is one pass from arrays to the finished
model's features. ONNX Runtime runs our export, and its time is scaled from its best batch's rate.
"""

import argparse
import copy
import os
import tempfile
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import safetensors.numpy
from peers.costs import Cost, call_cost, command_cost, duration, python_cost, size
from peers.markdown import print_table
from peers.timing import best_in_turns, onnx_run, rate, warm_rate
from peers.workloads import Case, Workload, plain_decode

import patchpool
from patchpool.datasets import Dataset
from patchpool.evaluation.scoring import evaluate
from patchpool.export import export_onnx
from patchpool.images import Images, as_images, load_pixels
from patchpool.images.batches import map_pixels
from patchpool.model.model import Model
from patchpool.report import save_explanation, write_report
from patchpool.scenes import scan_scene
from patchpool.shards import Executor, open_executor
from patchpool.threads import available_threads, run_in_threads

CASES = {
    "small": Case(200, (32, 32, 3), 10, "auto"),
    "large": Case(10_000, (32, 32, 3), 10, "fast"),
    "grey": Case(1000, (28, 28, 1), 10, "fast"),
    "13-bands": Case(300, (32, 32, 13), 10, "fast"),
    "odd-size": Case(300, (37, 53, 3), 10, "fast"),
    "224-px": Case(100, (224, 224, 3), 5, "fast"),
    "2-classes": Case(1000, (32, 32, 3), 2, "fast"),
    "200-classes": Case(1000, (32, 32, 3), 200, "fast"),
}
BATCHES = (1, 16, 100)
TURN_SECONDS = 0.1
START = ("-c", "import numba, PIL.Image")

Floor = dict[str, float]  # Seconds, by the name of each part.
Rows = Iterator[list[str]]
Workloads = Callable[[Case], Workload]


def row(path: str, cost: Cost, floor: Floor) -> list[str]:
    seconds = sum(floor.values())
    beside = [" + ".join(floor), duration(seconds), f"{cost.seconds / seconds:,.2f}×"]
    return [path, duration(cost.seconds), size(cost.peak_bytes), *beside]


def _load(images: Images, model: Model) -> np.ndarray:
    return load_pixels(images, model.pixel_format).pixels


def one_pass(measure: Callable, images: Images, model: Model, executor: Executor) -> None:
    for _ in map_pixels(measure, images, model.pixel_format, executor, "Timing"):
        pass


def decoding(files: list[Path], threads: int) -> Floor:
    def decode(threads: int) -> None:
        run_in_threads(lambda path: plain_decode(path).shape, files, threads)

    return {"decoding": min(call_cost(partial(decode, count)).seconds for count in {1, threads})}


@cache
def start() -> Floor:
    return {"start": min(python_cost(*START).seconds for _ in range(3))}


def path_rows(work: Workload, executor: Executor) -> Rows:
    estimator, saved, threads = work.estimator, work.model_file, work.threads
    model, images, labels, out = estimator.model_, as_images(work.test), work.labels, work.folder
    files, folder, count = work.test_files, work.test_folder, len(labels)

    def library(path: str, call: Callable[[], object], floor: Floor) -> list[str]:
        return row(path, call_cost(call), floor)

    def command(floor: Floor, name: str, *arguments: object, detail: str = "") -> list[str]:
        flags = [] if name in ("inspect", "export") else ["--threads", threads]
        return row(f"`{name}`{detail}", command_cost(name, *arguments, *flags), start() | floor)

    def encoding(images: Images) -> Floor:
        return {
            "encoding": call_cost(lambda: one_pass(model.encoder, images, model, executor)).seconds
        }

    def load_images() -> None:
        one_pass(np.asarray, patchpool.read_dataset(folder).images, model, executor)

    decoded, encoded = decoding(files, threads), encoding(images)
    arrays = {"safetensors": call_cost(lambda: safetensors.numpy.load_file(saved)).seconds}
    yield library("load model", lambda: patchpool.load(saved), arrays)
    yield command(arrays, "inspect", saved)
    yield library("load images", load_images, decoded)
    yield row("train", work.training, encoded)
    recipe = "--preset", work.case.preset
    yield command(decoded | encoded, "train", work.train_folder, "-o", out / "again", *recipe)

    exported = out / "model.onnx"
    exporting = call_cost(lambda: export_onnx(model, exported))
    content, pixels = exported.read_bytes(), _load(images, model)
    runtime = onnx_run(content, threads)
    rates = {batch: warm_rate(runtime, pixels, batch, TURN_SECONDS) for batch in BATCHES}
    for some in sorted({1, 100, count}):
        peer = {"ONNX Runtime": some / max(rates[batch] for batch in BATCHES if batch <= some)}
        yield library(f"predict {some:,}", partial(estimator.predict, pixels[:some]), peer)
        paths = [folder] if some == count else files[:some]
        share = {"decoding": decoded["decoding"] * some / count}
        yield command(share | peer, "predict", saved, *paths, detail=f" {some:,}")

    yield library("evaluate", lambda: evaluate(model, Dataset(images, labels), executor), encoded)
    yield command(decoded | encoded, "evaluate", saved, folder)
    yield library("adapt", lambda: estimator.adapt(images), encoded)
    yield command(decoded | encoded, "adapt", saved, folder, "-o", out / "adapted")
    yield library("partial_fit", lambda: copy.copy(estimator).partial_fit(images, labels), encoded)

    one, picture, page = encoding(images[:1]), out / "why.png", out / "report.html"
    yield library("explain", lambda: estimator.explain(work.test[0]), one)
    yield library("explain, drawn", lambda: save_explanation(model, images[:1], picture), one)
    yield command(one, "explain", saved, files[0], "-o", picture)
    report = partial(write_report, model, images, labels, page, executor, held_out=True)
    yield library("report", report, encoded)
    yield command(decoded | encoded, "report", saved, folder, "-o", page)

    opening = {"ONNX Runtime opening it": call_cost(lambda: onnx_run(content, threads)).seconds}
    yield row("export", exporting, opening)
    yield command(opening, "export", saved, "-o", exported)
    scanned, drawn = decoding([work.scene], 1) | encoded, out / "map.png"
    yield library("scan", lambda: scan_scene(model, work.scene, drawn, executor), scanned)
    yield command(scanned, "scan", saved, work.scene, "-o", drawn)


def time_case(name: str, workloads: Workloads) -> None:
    work = workloads(CASES[name])
    case, estimator = work.case, work.estimator
    accuracy = estimator.score(work.test, work.labels)
    title = (
        f"{name}: {case.images:,} images of {'×'.join(map(str, case.shape))}, "
        f"{case.classes} classes, preset {case.preset} ({estimator.n_atoms_} atoms at "
        f"{'×'.join(map(str, estimator.size_))}, {accuracy:.0%} right)"
    )
    header = ["Call or `command`", "Time", "Peak memory", "Peer or floor", "Its time", "Time ratio"]
    with open_executor(threads=work.threads) as executor:
        print_table(title, header, path_rows(work, executor))


def time_start(workloads: Workloads) -> None:
    work = workloads(CASES["small"])
    predict = "predict", work.model_file, work.test_files[0]
    runs = {
        f'`python -c "{START[1]}"`': partial(python_cost, *START),
        "`patchpool predict`, one image": partial(command_cost, *predict),
        "`patchpool --help`": partial(command_cost, "--help"),
    }
    turns = [[run() for run in runs.values()] for _ in range(5)]
    best = [min(costs) for costs in zip(*turns, strict=True)]
    imports = [START, ("-m", "patchpool", *predict), ("-m", "patchpool", "--help")]
    rows = []
    for name, cost, arguments in zip(runs, best, imports, strict=True):
        lines = python_cost("-X", "importtime", *arguments).err.splitlines()
        modules = {line.rpartition("|")[2].strip() for line in lines}
        slow = ", ".join(sorted(modules & {"matplotlib", "numba", "numpy", "sklearn"})) or "none"
        ratio = f"{cost.seconds / best[0].seconds:.2f}×"
        rows.append([name, duration(cost.seconds), ratio, size(cost.peak_bytes), slow])
    print_table("Starting", ["Command", "Time", "Ratio", "Peak memory", "Large imports"], rows)


def time_compiling(workloads: Workloads) -> None:
    work = workloads(CASES["small"])

    def first_run(*arguments: object) -> list[str]:
        with tempfile.TemporaryDirectory() as empty:
            env = os.environ | {"NUMBA_CACHE_DIR": empty}
            first, second = (python_cost("-m", "patchpool", *arguments, env=env) for _ in range(2))
        times = map(duration, (first.seconds, second.seconds, first.seconds - second.seconds))
        said = "yes" if "Compiling" in first.err else "no"
        ratio = f"{(first.seconds - second.seconds) / start()['start']:.0f}×"
        return [f"`{arguments[0]}`", *times, ratio, size(first.peak_bytes), said]

    rows = [
        first_run("predict", work.model_file, work.test_files[0]),
        first_run("train", work.train_folder, "-o", work.folder / "again"),
        first_run("demo"),
    ]
    header = [
        "Command",
        "First run",
        "Second run",
        "Compiling",
        "Against start",
        "Peak memory",
        "Says so",
    ]
    print_table("With an empty cache", header, rows)


def time_threads(workloads: Workloads) -> None:
    work, rows = workloads(CASES["large"]), []
    files = patchpool.read_dataset(work.test_folder).images
    for name, images in (("Arrays", work.test), ("PNG files", files)):
        turns = {
            str(threads): partial(
                rate,
                patchpool.load(work.model_file, n_jobs=threads).predict,
                images,
                len(images),
                0,
            )
            for threads in (1, 2)
        }
        one, two = best_in_turns(turns, 2).values()
        rows.append([name, f"{one:,.0f}", f"{two:,.0f}", f"{two / one:.2f}×"])
    header = ["From", "One thread", "Two threads", "Ratio"]
    print_table(f"Predicting {len(files):,} images, in images a second", header, rows)


def time_growth(workloads: Workloads) -> None:
    large = workloads(CASES["large"])
    small = workloads(replace(large.case, images=large.case.images // 10))
    estimator = large.estimator  # One model for both sizes, so that only the images differ.

    def command(name: str) -> Callable[[Workload], Cost]:
        flags = "--threads", large.threads
        return lambda work: command_cost(name, large.model_file, work.test_folder, *flags)

    measures = {
        "train": lambda work: work.training,
        "predict": lambda work: call_cost(lambda: estimator.predict(work.test)),
        "adapt": lambda work: call_cost(lambda: estimator.adapt(work.test)),
        "`predict`": command("predict"),
        "`evaluate`": command("evaluate"),
    }
    rows = []
    for name, measure in measures.items():
        few, many = measure(small), measure(large)
        times = duration(few.seconds), duration(many.seconds), f"{many.seconds / few.seconds:.1f}×"
        rows.append([name, *times, f"{size(few.peak_bytes)} → {size(many.peak_bytes)}"])
    counts = [f"{work.case.images:,} images" for work in (small, large)]
    print_table(
        "Ten times the images", ["Call or `command`", *counts, "Ratio", "Peak memory"], rows
    )


PARTS = {name: partial(time_case, name) for name in CASES} | {
    "start": time_start,
    "compile": time_compiling,
    "threads": time_threads,
    "growth": time_growth,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--threads", type=int, default=available_threads())
    arguments = parser.parse_args()
    # `adapt` and `partial_fit` warn that the model's estimate no longer holds.
    warnings.filterwarnings("ignore", category=UserWarning, module="__main__")
    with tempfile.TemporaryDirectory() as scratch:

        @cache
        def workloads(case: Case) -> Workload:
            return Workload(case, Path(tempfile.mkdtemp(dir=scratch)), arguments.threads)

        for name in arguments.only:
            PARTS[name](workloads)


if __name__ == "__main__":
    main()
