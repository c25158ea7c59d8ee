"""Figure 3's curves: test accuracy and atoms in use after each round of grafting, unpruned."""

import time
from functools import cache, partial
from pathlib import Path

from patchpool import progress
from patchpool.datasets.image_set import ImageSet
from patchpool.paper import settings
from patchpool.paper.folder import Record
from patchpool.paper.study import Study
from patchpool.shards import Shards
from patchpool.training.atoms.learning import learn_atoms
from patchpool.training.head.design_matrix import DesignMatrix
from patchpool.training.options import Options
from patchpool.training.search.recipes import paper_recipe
from patchpool.training.selection.candidates import Candidates
from patchpool.training.selection.grafting import graft


def run_curves(study: Study) -> list[Record]:
    """Return a curve for each η. Its `features`, `atoms` and `accuracy` are parallel lists."""

    @cache
    def encoded() -> tuple[Candidates, ImageSet, Shards]:
        """Encode both sets when the first unfinished curve needs them."""
        images, recipe = study.sample.images, paper_recipe(study.adjusted(settings.CURVES[0]))
        extractor = learn_atoms(study.sample, recipe.dictionary)
        cells, size = images.cells(extractor), images.pixel_format
        test = ImageSet.load(study.executor, study.test.images, size, images.native_size)
        candidates = Candidates(extractor, cells, extractor.every_region(), study.problem(recipe))
        return candidates, test, test.cells(extractor)

    def trace(options: Options, _: Path) -> Record:
        started = time.perf_counter()
        candidates, test, test_cells = encoded()
        schedule = paper_recipe(options).schedule
        assert schedule is not None
        features: list[int] = []
        atoms, accuracy = [], []
        with progress.task(f"Grafting with η = {schedule.decay:g}", schedule.features) as advance:
            for stage in graft(candidates, schedule):
                plan = candidates.extractor.plan(stage.features)
                design = DesignMatrix.from_cells(test, test_cells, plan)
                scores = design.scores(stage.head)
                design.shards.release()
                advance(len(stage.features) - max(features, default=0))
                features.append(len(stage.features))
                atoms.append(stage.atoms)
                accuracy.append(study.accuracy(scores.argmax(axis=1)))
        return {
            "decay": options.decay,
            "start_atoms": options.start_atoms,
            "features": features,
            "atoms": atoms,
            "accuracy": accuracy,
            "seconds": round(time.perf_counter() - started, 2),
        }

    return [
        study.step(f"curve-{options.decay:g}", options, partial(trace, options))
        for options in map(study.adjusted, settings.CURVES)
    ]
