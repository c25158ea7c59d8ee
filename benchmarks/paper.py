"""Reproduce Table 1 and its controls with several seeds, and print each row's mean and spread.

    python benchmarks/paper.py TRAIN TEST FOLDER [--seeds N]

Each seed's results are kept in FOLDER, so a second run does only what is left.
"""

import argparse
from pathlib import Path
from statistics import mean, stdev

from peers.markdown import print_table

from patchpool import read_dataset
from patchpool.paper import reproduce
from patchpool.shards import open_executor

HEADINGS = ["Row", "Features", "Starting atoms", "η", "Each seed, %", "Mean ± s.d.", "Paper, %"]


def summarise(seeds: tuple[dict, ...]) -> list[str]:
    first, percents = seeds[0], [100 * row["accuracy"] for row in seeds]
    return [
        first["pooling"],
        f"{mean(row['features'] for row in seeds):,.0f}",
        f"{first['start_atoms']:,}",
        "" if first["decay"] is None else f"{first['decay']:g}",
        ", ".join(f"{each:.2f}" for each in percents),
        f"{mean(percents):.2f} ± {stdev(percents):.2f}",
        "" if first["paper_accuracy"] is None else f"{100 * first['paper_accuracy']:.2f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("train", "test", "folder"):
        parser.add_argument(name, type=Path, metavar=name.upper())
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 11), metavar="N")
    options = parser.parse_args()
    sets = read_dataset(options.train), read_dataset(options.test)
    with open_executor() as executor:
        runs = [
            reproduce(*sets, options.folder / f"seed-{seed}", executor, only="table", seed=seed)
            for seed in range(options.seeds)
        ]
    for part in ("table1", "unpruned", "controls", "ours"):
        rows = zip(*(run[part] for run in runs), strict=True)
        print_table(part, HEADINGS, [summarise(seeds) for seeds in rows])


if __name__ == "__main__":
    main()
