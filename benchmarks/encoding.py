"""Time PatchEncoder beside PyTorch and ONNX Runtime doing the same arithmetic.

    python benchmarks/encoding.py CIFAR10 [--only CASE ...] [--threads N]

Every shape is made from the images of the data set given. Each peer is first tuned over its forms,
memory formats and batch sizes. Then all are timed in turns, from bytes to features.
"""

import argparse
import copy
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from peers.encoders import FORMS, LAYOUTS, Encode, onnx_encoder, oracle, torch_encoder
from peers.markdown import print_table
from peers.timing import best_in_turns, rate, warm_rate
from threadpoolctl import threadpool_limits

from patchpool import PatchEncoder, read_dataset
from patchpool.features.bank import TriangleBank
from patchpool.features.winograd import PATCH
from patchpool.images import load_pixels, resize_pixels, survey
from patchpool.threads import available_threads


class Case(NamedTuple):
    height: int
    width: int
    bands: int
    atoms: int

    @property
    def responses(self) -> int:
        return (self.height - PATCH + 1) * (self.width - PATCH + 1) * self.atoms


CASES = {
    "cifar-200": Case(32, 32, 3, 200),
    "cifar-800": Case(32, 32, 3, 800),
    "cifar-1600": Case(32, 32, 3, 1600),
    "grey-28": Case(28, 28, 1, 200),
    "bands-13": Case(64, 64, 13, 200),
    "odd-45x71": Case(45, 71, 3, 200),
    "large-224": Case(224, 224, 3, 200),
}
PEERS = ("PyTorch eager", "torch.compile", "ONNX Runtime")
BATCHES = (1, 2, 4, 8, 16, 64, 256)
LARGEST_BATCH_RESPONSES = 2**25
TUNING_SECONDS = 0.03
TURN_SECONDS = 0.25
ROUNDS = 3
CHECKED_IMAGES = 2
MATRIX_SIDE = 1536


class Tuned(NamedTuple):
    rate: float
    setting: str
    batch: int
    encode: Encode


class Result(NamedTuple):
    rates: dict[str, float]
    errors: dict[str, float]
    peers: dict[str, Tuned]


def images_for(case: Case, source: np.ndarray, threads: int) -> np.ndarray:
    """Resize colour images, stacking several for more bands. Large cases need few images."""
    count = min(max(2**28 // case.responses // 32, 1) * 16 * threads, len(source))
    layers = [np.roll(source, layer, axis=0)[:count] for layer in range(-(-case.bands // 3))]
    stacked = np.concatenate(layers, axis=3)[..., : case.bands]
    return np.ascontiguousarray(resize_pixels(stacked, case.height, case.width))


def tune(variants: dict[str, Encode], images: np.ndarray, batches: list[int]) -> Tuned:
    """Find the fastest variant and batch size, with a longer trial among the leaders."""
    trials = [
        Tuned(warm_rate(encode, images, batch, TUNING_SECONDS), setting, batch, encode)
        for setting, encode in variants.items()
        for batch in batches
    ]
    leaders = sorted(trials, key=lambda trial: -trial.rate)[:3]
    return max(leaders, key=lambda t: rate(t.encode, images, t.batch, 3 * TUNING_SECONDS))


def tuned_peers(
    case: Case, bank: TriangleBank, images: np.ndarray, threads: int
) -> dict[str, Tuned]:
    size = case.height, case.width
    batches = [n for n in BATCHES if n * case.responses <= LARGEST_BATCH_RESPONSES]
    torch.compiler.reset()
    eager = {
        f"{form}, {layout}": torch_encoder(bank, size, form, layout, compiled=False)
        for form in FORMS
        for layout in LAYOUTS
    }
    # The whitened form only saves passes over the maps, which the compiler fuses anyway.
    compiled = {
        f"folded, {layout}": torch_encoder(bank, size, "folded", layout, compiled=True)
        for layout in LAYOUTS
    }
    runtime = {form: onnx_encoder(bank, size, form, threads) for form in FORMS}
    tuned = (
        tune(eager, images, batches),
        tune(compiled, images, batches[1:]),
        tune(runtime, images, batches),
    )
    return dict(zip(PEERS, tuned, strict=True))


def multiply_rate(multiply: Callable[[np.ndarray], object]) -> float:
    """Multiply-adds a second in a product of float32 matrices."""
    matrix = np.ones((MATRIX_SIDE, MATRIX_SIDE), np.float32)
    start = time.perf_counter()
    multiply(matrix)
    return MATRIX_SIDE**3 / (time.perf_counter() - start)


def measure(case: Case, source: np.ndarray, threads: int) -> Result:
    images = images_for(case, source, threads)
    ours = PatchEncoder(atoms=case.atoms, n_jobs=threads).fit(images)
    alone = copy.copy(ours).set_params(n_jobs=1)
    bank = TriangleBank(atoms=ours.atoms_, whitening=ours.whitening_)
    peers = tuned_peers(case, bank, images, threads)

    checked = images[:CHECKED_IMAGES]
    truth = np.stack([oracle(bank, image) for image in checked])
    encoders = {"ours": ours.transform} | {name: peer.encode for name, peer in peers.items()}
    errors = {
        name: float(np.abs(encode(checked) - truth).max() / truth.max())
        for name, encode in encoders.items()
    }

    def numpy_rate() -> float:
        found = multiply_rate(lambda matrix: matrix @ matrix)
        time.sleep(0.15)  # OpenBLAS's threads spin for a while.
        return found

    turns = {
        "ours": partial(rate, ours.transform, images, len(images), TURN_SECONDS),
        "one thread": partial(rate, alone.transform, images, len(images) // threads, TURN_SECONDS),
        **{n: partial(rate, p.encode, images, p.batch, TURN_SECONDS) for n, p in peers.items()},
        "torch product": partial(multiply_rate, lambda m: torch.as_tensor(m) @ torch.as_tensor(m)),
        "numpy product": numpy_rate,
    }
    return Result(best_in_turns(turns, ROUNDS), errors, peers)


def report(results: dict[str, Result], threads: int) -> None:
    product = max(
        r.rates[f"{name} product"] for r in results.values() for name in ("torch", "numpy")
    )
    speed, arithmetic, details = [], [], []
    for name, (rates, errors, peers) in results.items():
        ours, case = rates["ours"], CASES[name]
        ratio = ours / max(rates[peer] for peer in PEERS)
        speed.append([name, *(f"{rates[n]:,.0f}" for n in ("ours", *PEERS)), f"{ratio:.2f}×"])
        adds = ours * case.responses * PATCH**2 * case.bands
        alone = rates["one thread"]
        shown = (
            f"{adds / 1e9:.0f}",
            f"{adds / product:.0%}",
            f"{alone:,.0f}",
            f"{ours / alone:.2f}×",
        )
        arithmetic.append([name, *shown, f"{errors['ours']:.1e}"])
        details.append(
            [name, *(f"{p.setting}, {p.batch}; {errors[n]:.0e}" for n, p in peers.items())]
        )
    print_table(
        f"Images a second on {threads} thread(s)",
        ["Case", "patchpool", *PEERS, "Against the best"],
        speed,
    )
    print_table(
        f"patchpool, beside a float32 matrix product at {product / 1e9:.0f} G multiply-adds/s",
        ["Case", "G multiply-adds/s", "Of the product", "One thread", "Gain from threads", "Error"],
        arithmetic,
    )
    print(
        "\nA response counts as 25·bands multiply-adds. The error is the largest difference from"
        " a float64 oracle, relative to the largest feature."
    )
    print_table("Each peer's best form and batch size; its error", ["Case", *PEERS], details)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", help="CIFAR-10, or another data set of 8-bit colour images")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--threads", type=int, default=available_threads())
    arguments = parser.parse_args()
    images = read_dataset(arguments.data).images[:4096]
    source = load_pixels(images, survey(images).resized(32, 32)).pixels
    torch.set_num_threads(arguments.threads)
    with threadpool_limits(arguments.threads):
        results = {name: measure(CASES[name], source, arguments.threads) for name in arguments.only}
    report(results, arguments.threads)


if __name__ == "__main__":
    main()
