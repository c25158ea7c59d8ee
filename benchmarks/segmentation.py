"""The segmenter beside its peers: python benchmarks/segmentation.py SETS_FOLDER

Every method starts from the same decoded arrays, and has the same threads.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
from peers.markdown import print_table
from PIL import Image

from patchpool import PatchPoolSegmenter

SETS = ("vessels", "membranes", "dubai", "nuclei", "weeds", "leaf_lesions")
UNET_STEPS = {"train": 3000, "strokes": 300}


class Ours:
    name = "patchpool"

    def __init__(self, **parameters: object) -> None:
        self.segmenter = PatchPoolSegmenter(unlabelled=255, **parameters)
        self.fit, self.predict = self.segmenter.fit, self.segmenter.predict

    def remarks(self) -> str:
        with tempfile.TemporaryDirectory() as folder:
            self.segmenter.save(path := Path(folder) / "model")
            size, expected = path.stat().st_size, self.segmenter.expected_
        said, low, high = np.multiply([expected["mean_iou"], *expected["interval"]], 100)
        return f"{size / 1e3:.0f} kB; expected {said:.1f} ({low:.1f} to {high:.1f})"


def read(folder: Path) -> tuple[list[np.ndarray], list[np.ndarray]]:
    names = sorted(each.name for each in (folder / "images").iterdir())
    images = [np.atleast_3d(Image.open(folder / "images" / name)) for name in names]
    return images, [np.asarray(Image.open(folder / "masks" / name)) for name in names]


def mean_iou(true: Sequence[np.ndarray], found: Sequence[np.ndarray]) -> float:
    """Count all labelled pixels together. This shares no code with the library's metrics."""
    true, found = (np.concatenate([each.ravel() for each in own]) for own in (true, found))
    true, found = true[true != 255], found[true != 255]
    pairs = [(true == each, found == each) for each in range(max(true.max(), found.max()) + 1)]
    return 100 * np.mean([np.sum(one & other) / np.sum(one | other) for one, other in pairs])


def compare(sets: Path, names: list[str], part: str, makers: list[Callable]) -> Iterator[list]:
    """Set | Method | Mean IoU, % | Training, CPU-s | Megapixels a CPU-second | Remarks"""
    means: dict[str, list] = {}
    for name in names:
        train, (images, masks) = (read(sets / "segment" / name / own) for own in (part, "test"))
        for method in (make(part) for make in makers):
            start = time.process_time()
            method.fit(*train)
            training = time.process_time() - start
            passes = []
            while len(passes) < 3 and sum(passes) < 5:  # The first also pays for fresh memory.
                start, found = time.process_time(), method.predict(images)
                passes.append(time.process_time() - start)
            rate = sum(each.size for each in masks) / 1e6 / min(passes)
            means.setdefault(method.name, []).append(
                row := [mean_iou(masks, found), training, rate]
            )
            remarks = method.remarks() if isinstance(method, Ours) else ""
            yield [name, method.name, f"{row[0]:.1f}", f"{row[1]:.1f}", f"{row[2]:.2f}", remarks]
    for name, rows in means.items():
        training, rate = np.exp(np.log(rows).mean(axis=0))[1:]
        yield [
            "Mean",
            name,
            f"{np.mean(rows, axis=0)[0]:.1f}",
            f"{training:.1f}",
            f"{rate:.2f}",
            "",
        ]


def counts(sets: Path, clone: Path, ours: Ours) -> Iterator[list]:
    """Touching nuclei | Median error of the count, % | Error of the total, %"""
    listing = ["git", "-C", clone, "ls-tree", "-r", "--name-only", "HEAD", "stage1_train"]
    paths = [line.split("/") for line in subprocess.check_output(listing, text=True).splitlines()]
    known = Counter(parts[1][:8] for parts in paths if parts[2] == "masks")
    files = sorted((sets / "segment/nuclei/test/images").iterdir())
    true = np.array([known[each.stem] for each in files])
    ours.fit(*read(sets / "segment/nuclei/train"))
    for splits in (False, True):
        rows = ours.segmenter.set_params(split_touching=splits).measure(files)
        found = np.array([row["counts"]["1"] for row in rows])
        errors = np.median(np.abs(found / true - 1)), found.sum() / true.sum() - 1
        yield ["Split" if splits else "Left joined", *(f"{100 * each:.1f}" for each in errors)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, metavar="SETS_FOLDER")
    methods = ("ours", "forest", "unet", "dinov2")
    parser.add_argument("--only", nargs="*", choices=methods, default=methods)
    parser.add_argument("--names", nargs="+", default=SETS, help="of the sets to compare on")
    parser.add_argument("--parts", nargs="+", choices=UNET_STEPS, default=list(UNET_STEPS))
    parser.add_argument("--preset", default="auto")
    parser.add_argument("--threads", type=int, default=1, help="For every method")
    parser.add_argument("--nuclei", type=Path, metavar="CLONE", help="Also count, by its masks")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    makers = {"ours": lambda _: Ours(preset=options.preset, n_jobs=options.threads)}
    if {*options.only} - {"ours"}:
        import torch
        from peers.patch_head import PatchHead
        from peers.segmenters import Forest
        from peers.unet import UNet

        torch.set_num_threads(options.threads)
        makers["forest"] = lambda _: Forest(options.threads)
        makers |= {"unet": lambda part: UNet(UNET_STEPS[part]), "dinov2": lambda _: PatchHead()}
    noise = np.random.default_rng(0).integers(256, size=(5, 64, 64, 3), dtype="u1")
    Ours(preset="fast").fit(noise, noise[..., 0] // 128)  # Compiling is not timed.
    for part in options.parts if options.only else ():
        rows = compare(options.sets, options.names, part, [makers[each] for each in options.only])
        print_table(f"From {part}", compare.__doc__.split(" | "), rows)
    if options.nuclei:
        rows = counts(options.sets, options.nuclei, makers["ours"]("train"))
        print_table("Counting", counts.__doc__.split(" | "), rows)


if __name__ == "__main__":
    main()
