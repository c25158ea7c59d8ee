"""One model of tags beside its peers: python benchmarks/tags.py SETS_FOLDER

Every method starts from the same files, and has the same threads. A classifier of each image's
first tag is timed too, since tags should cost little more to learn than classes.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from peers.markdown import print_table
from sklearn.metrics import average_precision_score

from patchpool import PatchPoolClassifier, read_dataset
from patchpool.datasets import Dataset

SETS = ("coffee", "landscapes")
Scorer = Callable[[Dataset], np.ndarray | None]


def tagger(train: Dataset, threads: int) -> Scorer:
    model = PatchPoolClassifier(n_jobs=threads).fit(*train)
    return lambda test: model.decision_function(test.images)


def classifier(train: Dataset, threads: int) -> Scorer:
    first_tags = np.c_[train.labels, np.ones(len(train.labels))].argmax(axis=1)
    PatchPoolClassifier(n_jobs=threads).fit(train.images, first_tags)
    return lambda test: None


def one_model_a_tag(train: Dataset, threads: int) -> Scorer:
    columns = np.asarray(train.labels, int).T
    models = [PatchPoolClassifier(n_jobs=threads).fit(train.images, own) for own in columns]
    return lambda test: np.column_stack([each.decision_function(test.images) for each in models])


def dinov2(train: Dataset, threads: int) -> Scorer:
    from peers.base import peer_threads
    from peers.dinov2 import DinoV2Features
    from peers.heads import ridge_head

    peer = DinoV2Features()

    def features(data: Dataset) -> np.ndarray:
        with peer_threads(threads):  # The images' sizes differ, so each is a batch of its own.
            return np.vstack([peer.extract(np.array([image])) for image in data.images])

    head = ridge_head(regression=True).set_params(ridgecv__alpha_per_target=True)
    head.fit(features(train), np.asarray(train.labels))
    return lambda test: head.predict(features(test))


METHODS = {each.__name__: each for each in (tagger, classifier, one_model_a_tag, dinov2)}


def compare(sets: Path, names: list[str], methods: list[str], threads: int) -> Iterator[list]:
    """Set | Method | Mean average precision, % | By tag | Training, CPU-s"""
    for name in names:
        train = read_dataset(sets / "tags" / name, tags=True)
        test, truth = train.test, train.test.labels.under(train.labels.columns)
        tagger(train.take(slice(100)), threads)  # So that no method pays for compiling.
        for method in methods:
            start = time.process_time()
            score = METHODS[method](train, threads)
            seconds, figures = time.process_time() - start, ["–", "–"]
            if (scores := score(test)) is not None:
                each = 100 * average_precision_score(truth, scores, average=None)
                figures = [f"{each.mean():.1f}", ", ".join(f"{own:.1f}" for own in each)]
            yield [name, method, *figures, f"{seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", type=Path, help="The folder that holds tags/.")
    parser.add_argument("--only", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = compare(options.sets, options.only, options.methods, options.threads)
    print_table("Tags", compare.__doc__.split(" | "), rows)


if __name__ == "__main__":
    main()
