"""Time ResNet-8 and patchpool's `fast` preset to 78% on CIFAR-10, and print a Markdown table.

    python benchmarks/time_to_accuracy.py TRAIN TEST [--epochs E] [--validate] [--peers-only]

Both start from decoded arrays, with the same threads, after a warm-up. A one-cycle schedule is only
good at its end, so ResNet-8's length is fixed beforehand. To find the shortest that will do, vary
--epochs with --validate, which scores on held-out training images and never opens TEST.
"""

import argparse
from pathlib import Path

from peers.base import peer_threads
from peers.markdown import print_table
from peers.resnet8 import EPOCHS, ResNet8Classifier
from peers.splits import hold_out, load_split
from peers.trials import Conditions, EstimatorContender, patchpool_contender

TARGET_ACCURACY = 78.0


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("train", type=Path, metavar="TRAIN")
    parser.add_argument("test", type=Path, metavar="TEST")
    parser.add_argument("--epochs", type=float, default=EPOCHS, help="default: %(default)s")
    parser.add_argument("--validate", action="store_true", help="score on a tenth of TRAIN")
    parser.add_argument("--peers-only", action="store_true", help="leave patchpool out")
    Conditions.add_options(parser)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    conditions = Conditions.from_options(options)
    train = load_split(options.train)
    train, test = hold_out(train) if options.validate else (train, load_split(options.test))
    shared = (train.images, test.images, conditions)
    resnet = EstimatorContender(
        f"ResNet-8, {options.epochs:g} epochs", *shared, lambda _: ResNet8Classifier(options.epochs)
    )
    contenders = [resnet] if options.peers_only else [resnet, patchpool_contender("fast", *shared)]

    trials = {}
    with peer_threads(conditions.threads):
        for contender in contenders:
            contender.warm_up(train.labels)
            trials[contender.name] = contender.run(train.labels)

    print_table(
        f"Time to {TARGET_ACCURACY:g}%: {len(train.labels):,} training and {len(test.labels):,}"
        f" {'validation' if options.validate else 'test'} images; {conditions}",
        ["Method", "Accuracy, %", "Reached", "Training, s", "÷ ResNet-8's", "Predicted images/s"],
        (
            [
                name,
                f"{trial.accuracy(test.labels):.2f}",
                "yes" if trial.accuracy(test.labels) >= TARGET_ACCURACY else "no",
                f"{trial.training_seconds:.1f}",
                f"{trial.training_seconds / trials[resnet.name].training_seconds:.2f}",
                f"{trial.images_per_second:,.0f}",
            ]
            for name, trial in trials.items()
        ),
    )


if __name__ == "__main__":
    main()
