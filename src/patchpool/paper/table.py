"""Table 1, its controls and our own rows."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchpool import progress
from patchpool.features.encoder import Encoder
from patchpool.features.extractor import Extractor, Features
from patchpool.features.geometry import rectangles
from patchpool.images.batches import measure_all, refuse_unreadable
from patchpool.model.head import Head
from patchpool.model.prediction import predict
from patchpool.model.storage import load_model, save_model
from patchpool.paper import settings
from patchpool.paper.folder import Record
from patchpool.paper.study import Study
from patchpool.shards import Shards
from patchpool.training.atoms.learning import DictionaryPlan, learn_atoms
from patchpool.training.head.primal import PrimalFitter
from patchpool.training.options import Options
from patchpool.training.pipeline import Trained, fit_and_calibrate, train
from patchpool.training.search.recipes import Recipe, paper_recipe
from patchpool.training.selection.candidates import Candidates
from patchpool.training.selection.choice import Choice
from patchpool.training.selection.grafting import graft
from patchpool.training.selection.selector import prepare, select


class _Outcome(NamedTuple):
    """A head's answers on the test set, and the atoms that it uses and was chosen from."""

    decisions: np.ndarray
    head: Head
    atoms: int
    start_atoms: int


def _measure(study: Study, row: settings.Row, fit: Callable[[Options], Trained]) -> Record:
    """Train a row's model, and score it from its file."""

    def train_and_answer(options: Options, model_path: Path) -> _Outcome:
        save_model(fit(options).model, model_path)
        model = load_model(model_path)
        answers = predict(model, study.test.images, study.executor)
        refuse_unreadable(answers.failures)
        assert answers.decisions is not None
        return _Outcome(answers.decisions, model.head, model.atoms, model.record.start_atoms)

    return _record(study, row, train_and_answer)


def _record(study: Study, row: settings.Row, run: Callable[[Options, Path], _Outcome]) -> Record:
    options = study.adjusted(row.options)

    def work(model_path: Path) -> Record:
        progress.note(f"Training {row.name}.")
        started = time.perf_counter()
        outcome = run(options, model_path)
        accuracy = study.accuracy(outcome.decisions)
        progress.note(f"{row.name}: {accuracy:.2%} of the test images are right.")
        return {
            "pooling": row.title,
            "features": len(outcome.head.weights),
            "atoms": outcome.atoms,
            "start_atoms": outcome.start_atoms,
            "decay": options.decay,
            "penalty": outcome.head.penalty,
            "accuracy": accuracy,
            "paper_accuracy": row.published,
            "seconds": round(time.perf_counter() - started, 2),
        }

    return study.step(row.name, options, work)


def _scores(encoder: Encoder, head: Head, pixels: np.ndarray) -> np.ndarray:
    return head.scores(encoder(pixels))


def _graft_unpruned(study: Study, recipe: Recipe, extractor: Extractor, cells: Shards) -> _Outcome:
    """Graft to the caps with the whole dictionary in the code. No model file can hold that."""
    problem, size = study.problem(recipe), study.sample.images.pixel_format
    assert recipe.schedule is not None
    candidates = Candidates(extractor, cells, extractor.every_region(), problem)
    *_, stage = graft(candidates, recipe.schedule)
    head = PrimalFitter.on(stage.design, problem).fit(problem, recipe.penalty, stage.head)
    stage.design.shards.release()
    score = partial(_scores, Encoder(size, extractor, stage.features), head)
    scores = measure_all(score, study.test.images, size, study.executor, "Predicting")
    return _Outcome(scores.argmax(axis=1), head, stage.atoms, extractor.atoms)


def random_features(extractor: Extractor, count: int, seed: int) -> Features:
    """Draw `count` distinct features, and at least one from every map, so that none is pruned."""
    maps, boxes = len(extractor.sources.kind), rectangles(extractor.grid)
    turns = np.random.default_rng(seed).random((maps, len(boxes)))
    turns[np.arange(maps), turns.argmin(axis=1)] = -1
    sources, regions = np.divmod(np.sort(turns.argsort(axis=None)[: max(count, maps)]), len(boxes))
    return Features(sources, boxes[regions])


def _paper_rows(study: Study) -> Record:
    sample = study.sample
    # Only the last encoding is kept, so rows with one dictionary follow each other.
    encoded: dict[DictionaryPlan, tuple[Extractor, Shards]] = {}

    def encode(plan: DictionaryPlan) -> tuple[Extractor, Shards]:
        if plan not in encoded:
            encoded.clear()
            extractor = learn_atoms(sample, plan)
            encoded[plan] = extractor, sample.images.cells(extractor)
        return encoded[plan]

    def by_recipe(options: Options) -> Trained:
        recipe = paper_recipe(options)
        extractor, cells = encode(recipe.dictionary)
        selection = select(sample, extractor, recipe, cells)
        return fit_and_calibrate(study.validation, selection, options)

    def at_random(options: Options, *, on_chosen_atoms: bool) -> Trained:
        row = settings.TABLE[-1 if on_chosen_atoms else 4]
        recipe = paper_recipe(study.adjusted(row.options))
        if on_chosen_atoms:
            chosen = load_model(study.folder.path / table[-1]["model"])
            extractor, cells = chosen.encoder.extractor, None
        else:
            extractor, cells = encode(recipe.dictionary)
        features = random_features(extractor, table[-1]["features"], options.seed)
        head = recipe.problem(sample).blank_head(recipe.penalty)
        selection = prepare(sample, Choice(extractor, features, head, cells), recipe)
        return fit_and_calibrate(study.validation, selection, options)

    def without_pruning(options: Options, _: Path) -> _Outcome:
        recipe = paper_recipe(options)
        return _graft_unpruned(study, recipe, *encode(recipe.dictionary))

    table, unpruned = list[Record](), []
    for row in settings.TABLE:
        table.append(_measure(study, row, by_recipe))
        if row.options.decay:
            whole = replace(row, name=f"{row.name}-unpruned", title=f"{row.title}, unpruned")
            unpruned.append(_record(study, whole, without_pruning))
    controls = [
        table[-1],
        _measure(study, settings.CAPPED, by_recipe),
        _measure(study, settings.RANDOM_ON_CHOSEN, partial(at_random, on_chosen_atoms=True)),
        _measure(study, settings.RANDOM, partial(at_random, on_chosen_atoms=False)),
    ]
    return {"table1": table, "unpruned": unpruned, "controls": controls}


def run_table(study: Study) -> Record:
    """Return the rows of "table1", "unpruned", "controls" and "ours"."""

    def by_search(options: Options) -> Trained:
        data = study.train
        return train(data.images, data.labels, options, study.executor, groups=data.groups)

    return _paper_rows(study) | {"ours": [_measure(study, row, by_search) for row in settings.OURS]}
