"""Train past memory and on a cluster, and print Markdown tables.

    python benchmarks/scaling.py TRAIN_ZIP [--only PART ...] [--scale S] [--form zip|npz]

TRAIN_ZIP is CIFAR-10's training set. Larger sets are shifted copies of it, written to a temporary
folder (1.8 GB at full scale; TMPDIR says where). A zip is read image by image, and an .npz is held
in memory. Clusters are one-thread worker processes on this machine's loopback. It needs Linux, for
peak memory.

size       50,000 images against 500,000, with `--preset fast --memory 4GB`
executors  whether `patchpool train` gives one model in memory, on disk and with `--scheduler`
workers    one worker against two, and the bytes that each kind of pass exchanges with them
scheduler  what Dask adds to each shard, in passes that do no work
"""

import argparse
import io
import json
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from distributed import Client, LocalCluster
from peers.costs import Cost, command_cost, duration, peak_resident, size
from peers.markdown import print_table
from PIL import Image

from patchpool.datasets import read_dataset
from patchpool.images import as_images
from patchpool.shards.cluster import ClusterExecutor
from patchpool.training.loading import DEFAULT_SAMPLE
from patchpool.training.options import Options
from patchpool.training.pipeline import train

IMAGES = 50_000
GRAFTING_IMAGES = 2000
WARMING_IMAGES = 300
SHIFTS = sorted(np.ndindex(4, 4), key=max)


class Sets:
    """Training sets of any size, each written once."""

    def __init__(self, source: str, folder: Path, scale: float, form: str) -> None:
        self.folder, self.scale, self._form = folder, scale, form
        images, labels = read_dataset(source, split="train")
        chosen = np.random.default_rng(0).permutation(len(images))[: self.scaled(IMAGES)]
        self.images, self.labels = np.stack(list(images[chosen])), labels[chosen]
        if 10 * self.scaled(IMAGES) > len(SHIFTS) * len(chosen):
            raise SystemExit(f"{source} has too few images for this --scale")

    def scaled(self, count: int) -> int:
        return max(round(count * self.scale), WARMING_IMAGES)

    def path(self, count: int) -> Path:
        path = self.folder / f"{count}.{self._form}"
        if path.exists():
            return path
        labels = np.resize(self.labels, count)
        copies = (image for shift in SHIFTS for image in np.roll(self.images, shift, (1, 2)))
        if self._form == "npz":
            images = np.fromiter(copies, (np.uint8, self.images.shape[1:]), count)
            np.savez(path, images=images, labels=labels)
            return path
        with zipfile.ZipFile(path, "w") as archive:
            for number, (label, image) in enumerate(zip(labels, copies, strict=False)):
                Image.fromarray(image).save(content := io.BytesIO(), "BMP")
                archive.writestr(f"{label}/{number}.bmp", content.getvalue())
        return path

    @cache  # noqa: B019 (there is one instance)
    def train(self, count: int, *flags: object) -> tuple[Cost, list[str], dict[str, np.ndarray]]:
        """Run `patchpool train`. Return its cost, its cells of a table, and the model's arrays."""
        model = self.folder / "model.safetensors"
        recipe = "--preset", "fast", "--sample", self.scaled(DEFAULT_SAMPLE)
        cost = command_cost("train", self.path(count), "-o", model, "--json", *recipe, *flags)
        values = json.loads(cost.out)
        sizes = map(size, (cost.peak_bytes, values["bytes_read"], values["bytes_sent"]))
        return cost, [duration(cost.seconds), *sizes], safetensors.numpy.load_file(model)


TRAIN_COLUMNS = ["Time", "Peak memory", "Shards read from disk", "Exchanged with workers"]


class MeteredExecutor(ClusterExecutor):
    """Records the seconds and bytes of every pass, by the function that it maps."""

    def __init__(self, client: Client) -> None:
        super().__init__(threads=1, memory=None, work_dir=None, scheduler=client)
        self.passes: dict[str, list[tuple[float, int]]] = defaultdict(list)

    @contextmanager
    def _metered(self, function: Callable) -> Iterator[None]:
        start, sent = time.perf_counter(), self.bytes_sent
        yield
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        self.passes[name].append((time.perf_counter() - start, self.bytes_sent - sent))

    def store(self, function: Callable, /, *inputs: Any, **shared: Any) -> Any:
        with self._metered(function):
            return super().store(function, *inputs, **shared)

    def total(self, function: Callable, /, *inputs: Any, **shared: Any) -> Any:
        with self._metered(function):
            return super().total(function, *inputs, **shared)

    def stream(self, function: Callable, /, *inputs: Any, **shared: Any) -> Iterator[Any]:
        with self._metered(function):  # Callers need not read a stream to its end.
            return iter(list(super().stream(function, *inputs, **shared)))


@contextmanager
def warm_cluster(workers: int, sets: Sets) -> Iterator[Client]:
    """Start workers, and let them import and load their kernels."""
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    with cluster, Client(cluster) as client:
        few = as_images(sets.images[:WARMING_IMAGES]), sets.labels[:WARMING_IMAGES]
        with MeteredExecutor(client) as executor:
            train(*few, Options("fast", penalty=1.0), executor)
        yield client


def measure_size(sets: Sets) -> None:
    count, seconds, rows = sets.scaled(IMAGES), [], []
    for images in (count, 10 * count):
        cost, cells, _ = sets.train(images, "--memory", "4GB")
        seconds.append(cost.seconds)
        rows.append([f"{images:,}", *cells[:-1], f"{cost.seconds / seconds[0]:.1f}×"])
    header = ["Images", *TRAIN_COLUMNS[:-1], "Time ratio"]
    print_table("`--preset fast --memory 4GB`", header, rows)


def measure_executors(sets: Sets) -> None:
    count = sets.scaled(IMAGES)
    budgets = {"In memory": "4GB", "On disk": "1MB"}
    runs = {name: sets.train(count, "--memory", budget) for name, budget in budgets.items()}
    with warm_cluster(2, sets) as client:
        runs["Two workers"] = sets.train(count, "--scheduler", client.scheduler.address)
    contents = [safetensors.numpy.save(arrays) for _, _, arrays in runs.values()]
    rows = [
        [name, *cells, "yes" if content == contents[0] else "NO"]
        for (name, (_, cells, _)), content in zip(runs.items(), contents, strict=True)
    ]
    header = ["Shards", *TRAIN_COLUMNS, "Identical arrays"]
    print_table(f"`--preset fast` on {count:,} images (memory is the command's own)", header, rows)


def metered_training(
    client: Client, path: Path, preset: str
) -> tuple[float, dict[str, list[tuple[float, int]]]]:
    images, labels = read_dataset(path)
    start = time.perf_counter()
    with MeteredExecutor(client) as executor:
        train(images, labels, Options(preset), executor)
    return time.perf_counter() - start, executor.passes


def print_passes(title: str, passes: dict[str, list[tuple[float, int]]]) -> None:
    rows = []
    for name, each in passes.items():
        seconds, sent = np.transpose(each)
        sizes = map(size, (sent.mean(), sent.max()))
        rows.append([f"`{name}`", str(len(each)), duration(seconds.mean()), *sizes])
    print_table(title, ["Pass", "Rounds", "Mean time", "Mean bytes", "Most bytes"], rows)


def measure_workers(sets: Sets) -> None:
    count, few, times, rows = sets.scaled(IMAGES), sets.scaled(GRAFTING_IMAGES), [], []
    for workers in (1, 2):
        with warm_cluster(workers, sets) as client:
            seconds, passes = metered_training(client, sets.path(count), "fast")
            peak = max(client.run(peak_resident).values())
            if workers == 2:
                _, grafting = metered_training(client, sets.path(few), "auto")
        times.append((seconds, sum(spent for each in passes.values() for spent, _ in each)))
        speedups = (f"{one / now:.2f}×" for one, now in zip(times[0], times[-1], strict=True))
        rows.append([str(workers), *map(duration, times[-1]), *speedups, size(peak)])
    header = ["Workers", "Training", "Its passes", "Speed-up", "Of the passes", "A worker's peak"]
    print_table(f"`fast` on {count:,} images, with a one-thread client", header, rows)
    print_passes(f"Passes on two workers: `fast`, {count:,} images", passes)
    print_passes(f"Passes on two workers: `auto`, which grafts, {few:,} images", grafting)


def measure_scheduler(sets: Sets) -> None:
    def make(number: int) -> dict[str, np.ndarray]:
        return {"x": np.full(8, number)}

    with warm_cluster(2, sets) as client, MeteredExecutor(client) as executor:
        rows = []
        for count in (500, 10_000):
            start = time.perf_counter()
            shards = executor.store(make, range(count))
            marks = [start, time.perf_counter()]
            executor.stream(len, shards)
            marks.append(time.perf_counter())
            executor.total(lambda shard: (shard["x"],), shards)
            spent = np.diff([*marks, time.perf_counter()]) / count
            rows.append([f"{count:,}", *(f"{1000 * each:.2f}" for each in spent)])
    print_table(
        "Milliseconds a shard, on two workers", ["Shards", "Store", "Stream", "Total"], rows
    )


PARTS = {
    "size": measure_size,
    "executors": measure_executors,
    "workers": measure_workers,
    "scheduler": measure_scheduler,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train_zip")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--scale", type=float, default=1, help="multiplies every count of images")
    parser.add_argument("--form", choices=["zip", "npz"], default="zip")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sets = Sets(arguments.train_zip, Path(folder), arguments.scale, arguments.form)
        for name in arguments.only:
            PARTS[name](sets)


if __name__ == "__main__":
    main()
