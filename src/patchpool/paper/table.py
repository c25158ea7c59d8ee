"""Table 1, its controls and our own rows. Each is saved, and scored from its file."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from patchpool import progress
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import rectangles
from patchpool.images.batches import refuse_unreadable
from patchpool.model.model import Model
from patchpool.model.prediction import predict
from patchpool.model.storage import load_model, save_model
from patchpool.paper import settings
from patchpool.paper.folder import Record
from patchpool.paper.study import Study
from patchpool.shards import Shards
from patchpool.training.atoms.learning import DictionaryPlan, learn_atoms
from patchpool.training.options import Options
from patchpool.training.pipeline import Trained, fit_and_calibrate, train
from patchpool.training.search.recipes import paper_recipe
from patchpool.training.selection.choice import Choice
from patchpool.training.selection.selector import select, validate


def _measure(study: Study, row: settings.Row, fit: Callable[[Options], Trained]) -> Record:
    options = study.adjusted(row.options)

    def work(model_path: Path) -> Record:
        progress.note(f"Training {row.name}.")
        started = time.perf_counter()
        save_model(fit(options).model, model_path)
        model = _saved(model_path)
        answers = predict(model, study.test.images, study.executor)
        refuse_unreadable(answers.failures)
        assert answers.decisions is not None
        accuracy = study.accuracy(answers.decisions)
        progress.note(f"{row.name}: {accuracy:.2%} of the test images are right.")
        return {
            "pooling": row.title,
            "features": len(model.features),
            "atoms": model.atoms,
            "start_atoms": model.record.start_atoms,
            "decay": options.decay,
            "penalty": model.head.penalty,
            "accuracy": accuracy,
            "paper_accuracy": row.published,
            "seconds": round(time.perf_counter() - started, 2),
        }

    return study.step(row.name, options, work)


def random_features(extractor: Extractor, count: int, seed: int) -> Features:
    """Draw `count` distinct features, and at least one from every map, so that none is pruned."""
    maps, boxes = len(extractor.sources.kind), rectangles(extractor.grid)
    turns = np.random.default_rng(seed).random((maps, len(boxes)))
    turns[np.arange(maps), turns.argmin(axis=1)] = -1
    sources, regions = np.divmod(np.sort(turns.argsort(axis=None)[: max(count, maps)]), len(boxes))
    return Features(sources, boxes[regions])


def _paper_rows(study: Study) -> tuple[list[Record], list[Record]]:
    sample = study.sample
    # Only the last encoding is kept, so rows with one dictionary follow each other.
    encoded: dict[DictionaryPlan, tuple[Extractor, Shards]] = {}

    def encode(plan: DictionaryPlan) -> tuple[Extractor, Shards]:
        if plan not in encoded:
            encoded.clear()
            extractor = learn_atoms(sample, plan, study.seed)
            encoded[plan] = extractor, sample.images.cells(extractor)
        return encoded[plan]

    def by_recipe(options: Options) -> Trained:
        recipe = paper_recipe(options, regression=False)
        extractor, cells = encode(recipe.dictionary)
        selection = select(sample, extractor, recipe, options.seed, cells)
        return fit_and_calibrate(study.data, sample, selection, recipe, options)

    def at_random(options: Options, *, on_chosen_atoms: bool) -> Trained:
        row = settings.TABLE[-1 if on_chosen_atoms else 4]
        recipe = paper_recipe(study.adjusted(row.options), regression=False)
        if on_chosen_atoms:
            extractor, cells = _saved(study.folder.path / table[-1]["model"]).extractor, None
        else:
            extractor, cells = encode(recipe.dictionary)
        features = random_features(extractor, table[-1]["features"], options.seed)
        head = recipe.problem(sample).blank_head(recipe.penalty)
        selection = validate(sample, Choice(extractor, features, head, cells), recipe)
        return fit_and_calibrate(study.data, sample, selection, recipe, options)

    table = [_measure(study, row, by_recipe) for row in settings.TABLE]
    return table, [
        table[-1],
        _measure(study, settings.CAPPED, by_recipe),
        _measure(study, settings.RANDOM_ON_CHOSEN, partial(at_random, on_chosen_atoms=True)),
        _measure(study, settings.RANDOM, partial(at_random, on_chosen_atoms=False)),
    ]


def run_table(study: Study) -> Record:
    """Return the rows of "table1", "controls" and "ours"."""

    def by_search(options: Options) -> Trained:
        data = study.train
        return train(data.images, data.labels, options, study.executor, groups=data.groups)

    table, controls = _paper_rows(study)
    ours = [_measure(study, row, by_search) for row in settings.OURS]
    return {"table1": table, "controls": controls, "ours": ours}


def _saved(path: Path) -> Model:
    model = load_model(path)
    assert isinstance(model, Model)
    return model
