"""Check the intervals of `compare` on simulated answers: python benchmarks/comparison.py

Each image has a difficulty that both models share. Each model also has its own luck with each
image and with each group. The truth is the difference on a very large draw.
"""

import argparse
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from peers.markdown import print_table

from patchpool.stats.curves import roc_area
from patchpool.stats.paired import paired_difference

# Each group's size, and the share of a model's luck that a group's images have in common.
DESIGNS = {
    "20 images": ([1] * 20, 0),
    "150 images": ([1] * 150, 0),
    "3 groups of 40": ([40] * 3, 0.3),
    "8 groups of 30": ([30] * 8, 0.3),
    "10 groups of 2 to 200": ([2, 3, 5, 8, 10, 15, 20, 40, 80, 200], 0.3),
    "20 groups of 10 copies": ([10] * 20, 1),
    "40 groups of 10": ([10] * 40, 0.3),
}
GAIN = 0.6
Drawn = tuple[Callable[[np.ndarray], np.ndarray], np.ndarray]


def noise(units: np.ndarray, common: float, rng: np.random.Generator) -> np.ndarray:
    """Give each model's error on each image, with a variance of one: (2, images)."""
    own, shared = rng.normal(size=(3, len(units))), rng.normal(size=(3, units[-1] + 1))[:, units]
    parts = np.sqrt(1 - common) * own + np.sqrt(common) * shared
    return 0.8 * parts[0] + 0.6 * parts[1:]


def means(values: np.ndarray) -> Drawn:
    return lambda rows: values[:, rows].mean(axis=1), np.ones(values.shape[1])


def accuracy(errors: np.ndarray, gain: float, margin: float = 1) -> Drawn:
    return means(errors < margin + np.array([[0], [gain]]))


def mean_error(errors: np.ndarray, gain: float) -> Drawn:
    return means(np.abs(errors) / np.array([[1], [1 + gain]]))


def auroc(errors: np.ndarray, gain: float) -> Drawn:
    flawed = np.arange(errors.shape[1]) % 4 == 0
    scores = errors + flawed * np.array([[1.5], [1.5 + gain]])

    def areas(rows: np.ndarray) -> np.ndarray:
        return np.array([roc_area(flawed[rows], own[rows]) for own in scores], float)

    return areas, 1 / np.where(flawed, flawed.sum(), (~flawed).sum())


FIGURES = {
    "Accuracy of 84%": accuracy,
    "Accuracy of 98%": partial(accuracy, margin=2),
    "Mean absolute error": mean_error,
    "AUROC": auroc,
}


def rows(figure: Callable[..., Drawn], draws: int) -> Iterator[list[str]]:
    rng, many = np.random.default_rng(0), np.arange(400_000)
    truth = np.diff(figure(noise(many, 0, rng), GAIN)[0](many >= 0))[0]
    for name, (sizes, common) in DESIGNS.items():
        units, found = np.repeat(np.arange(len(sizes)), sizes), []
        for gain in (0, GAIN):
            drawn = (figure(noise(units, common, rng), gain) for _ in range(draws))
            each = (
                paired_difference(*own, units, is_rate=figure is not mean_error) for own in drawn
            )
            found.append(np.array([own.interval or [-np.inf, np.inf] for own in each]))
        false, shown = (np.mean(own.prod(axis=1) > 0) for own in found)
        covered = np.mean((found[1] - truth).prod(axis=1) <= 0)
        yield [name, *(f"{100 * share:.1f}" for share in (false, covered, shown))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=500)
    draws = parser.parse_args().draws
    header = ["", "Equal models shown to differ, %", "True gain covered, %", "True gain shown, %"]
    for title, figure in FIGURES.items():
        print_table(title, header, rows(figure, draws))


if __name__ == "__main__":
    main()
