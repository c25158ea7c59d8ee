"""From two models and labelled images to a verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from patchpool.datasets import Dataset
from patchpool.datasets.copies import Known, find_copies, joined
from patchpool.errors import DataError, OptionError
from patchpool.evaluation.comparison.answering import SIDES, Answers, answers_of
from patchpool.evaluation.comparison.judging import Figure, Judged, judge
from patchpool.evaluation.comparison.wording import conclusion
from patchpool.evaluation.scoring import check_failures
from patchpool.messages import counted, naming
from patchpool.model.memories import is_full, seen_share
from patchpool.model.model import Model
from patchpool.shards import Executor
from patchpool.stats.paired import paired_difference
from patchpool.tasks.task import Values

CHANGES = ("fixed", "broken", "changed")
_NOTABLE_SHARE = 0.01  # Of images that were trained on. Fewer cannot move a score by a point.


@dataclass(frozen=True, eq=False)
class Comparison:
    """The old and the new model on some `data`. `values` are what `compare --json` prints."""

    models: Sequence[Model]
    data: Dataset
    values: Values


def check_comparable(old: Model, new: Model) -> None:
    """Refuse models whose answers are of different kinds."""
    if old.task.kind != new.task.kind:
        raise OptionError(
            f"The old model is {old.task.noun} and the new one is {new.task.noun}, so they have no "
            "figure in common. Evaluate each on its own"
        )


def compare(
    old: Model,
    new: Model,
    data: Dataset,
    executor: Executor,
    *,
    good: Sequence[Any] = (),
    skip_unreadable: bool = False,
) -> Comparison:
    """Score both models on the images that both can read, and that neither was trained on."""
    check_comparable(old, new)
    models, count, labels, truths = (old, new), len(data.images), np.asanyarray(data.labels), []
    for name, each in (("labels", labels), ("groups", data.groups)):
        if each is not None and (not count or np.shape(each)[:1] != (count,)):
            raise DataError(f"There are {count:,} images, and {name} have shape {np.shape(each)}")
    old.task.allow(good=good)
    for side, model in zip(SIDES, models, strict=True):
        with naming(f"For the {side} model"):
            truths.append(model.task.truth(labels, good))
    answers = answers_of(old.task, models, data, executor)
    check_failures(failures := _failures(answers), count, skip_unreadable)
    read = np.delete(np.arange(count), list(failures))
    answers = answers.take(read)
    described = Known(answers.fingerprints[1], answers.signatures, truths[1].strata[read])
    copies = find_copies(described, executor.threads)
    seen = _recognised(models, answers, copies)
    unfair, warnings = _forgotten(models, answers)

    kept, answers = read[~seen], answers.take(~seen)
    units, remarks = _units(copies, None if data.groups is None else data.groups[read], seen)
    judged = judge(old.task, new.task, [each.take(kept) for each in truths], answers)
    figures = [_compared(each, units, unfair) for each in judged.figures if each.weights.any()]
    changes = _changes(judged, kept, data.images.names)
    warnings += [*remarks, *judged.warnings, *(text for each in truths for text in each.warnings)]
    if failures:
        first = next(iter(failures.values()))
        warnings.append(f"Left out {counted(len(failures), 'image')} for both, such as {first}.")
    if data.verified is not None and (aided := np.count_nonzero(~data.verified[kept])):
        warnings.append(
            f"A model proposed or picked {aided:,} of these labels on the labelling page, which "
            "favours models like it. Compare on images that were labelled with no proposal in view."
        )
    verdict = "unfair" if unfair else figures[0]["verdict"]
    if not (judged.moves.any() or any(each["difference"] for each in figures)):
        verdict = "same"
        figures = [each | {"verdict": verdict} for each in figures]
    values = {
        "kind": old.task.kind,
        "images": len(kept),
        "independent": len(np.unique(units)),
        "recognised": int(seen.sum()),
        "skipped": len(failures),
        "figure": figures[0]["name"],
        **{name: figures[0][name] for name in ("old", "new", "difference", "interval")},
        "verdict": verdict,
        "conclusion": conclusion(verdict, figures),
        "figures": figures,
        **{name: sum(each["change"] == name for each in changes) for name in CHANGES},
        "changes": changes,
        "warnings": list(dict.fromkeys(warnings)),
    }
    return Comparison(models, data, values)


def _failures(answers: Answers) -> dict[int, str]:
    """Join the models' failures, saying of any that only one has which that is."""
    old, new = answers.failures
    alone = {
        at: f"{why} (for the {side} model only)"
        for side, own in zip(SIDES, answers.failures, strict=True)
        for at, why in own.items()
        if (at in old) != (at in new)
    }
    return dict(sorted((old | new | alone).items()))


def _recognised(models: Sequence[Model], answers: Answers, copies: np.ndarray) -> np.ndarray:
    """Mark the images that either model was trained on, and their near copies among these."""
    marks = [
        np.isin(own, own[:0] if model.seen is None else model.seen)
        for model, own in zip(models, answers.fingerprints, strict=True)
    ]
    if (seen := np.isin(copies, copies[np.any(marks, axis=0)])).all():
        old, new = (int(own.sum()) for own in marks)
        raise DataError(
            f"No image is left to compare on: of {len(seen):,}, the old model was trained on "
            f"{old:,} and the new one on {new:,}. Give images that neither has seen"
        )
    return seen


def _forgotten(models: Sequence[Model], answers: Answers) -> tuple[bool, list[str]]:
    """Warn of training images that cannot be recognised, and say if some are evidently left."""
    unfair, warnings = False, []
    for side, model, own in zip(SIDES, models, answers.fingerprints, strict=True):
        if model.seen is None or not len(model.seen):
            warnings.append(
                f"The {side} model remembers none of its training images. If any are among these, "
                "its score is too high."
            )
        elif is_full(model.seen):
            # What it remembers is a fair sample, which shows how many more it has forgotten.
            known = np.isin(own, model.seen).mean()
            share = (seen_share(model.seen, own) - known) / (1 - known)
            unfair |= (evident := bool(share >= _NOTABLE_SHARE))
            risk = "If any of the others are among these, its score is too high."
            if evident:
                risk = f"About {share:.0%} of the images that are left were among the others."
            warnings.append(
                f"The {side} model was trained on more images than the {len(model.seen):,} that it "
                f"remembers. {risk}"
            )
    return unfair, warnings


def _units(
    copies: np.ndarray, groups: np.ndarray | None, seen: np.ndarray
) -> tuple[np.ndarray, list[str]]:
    """Number the images that are left, alike if they are not independent. Give any warnings."""
    if groups is None:
        return copies[~seen], []
    warnings, units = [], joined(copies[~seen], groups[~seen])
    if related := int(np.isin(groups[~seen], groups[seen]).sum()):
        warnings.append(
            f"A model was trained on other images from the groups of {counted(related, 'image')} "
            "here, which favours it. Compare on groups that neither has seen."
        )
    if len(np.unique(groups[~seen])) == 1:
        text = "These images are all of one group, so the result holds for that group alone."
        return copies[~seen], [*warnings, text]
    return units, warnings


def _compared(figure: Figure, units: np.ndarray, unfair: bool) -> Values:
    old, new, interval = paired_difference(
        figure.measure, figure.weights, units, is_rate=figure.is_rate
    )
    verdict = "not shown"
    if interval and figure.is_share:
        interval = np.clip(interval, -1, 1).tolist()
    if interval and not unfair and (interval[0] > 0 or interval[1] < 0):
        verdict = "worse" if (new > old) == figure.lower_is_better else "better"
    own = {"name": figure.name, "title": figure.title, "is_share": figure.is_share}
    numbers = {"old": old, "new": new, "difference": new - old, "interval": interval}
    return own | numbers | {"verdict": verdict}


def _changes(judged: Judged, kept: np.ndarray, names: list[str]) -> list[Values]:
    """List the images whose answers changed: by kind, and then the largest change first."""
    gains = judged.errors[0] - judged.errors[1]
    kinds = np.select([gains > judged.margin, gains < -judged.margin], [0, 1], 2)
    order = np.lexsort([-judged.moves, -np.abs(gains) * (kinds < 2), kinds])
    return [
        {"path": names[kept[row]], "index": int(kept[row]), "change": CHANGES[kinds[row]]}
        | dict(zip(("truth", *SIDES), judged.words(row), strict=True))
        for row in order[judged.moves[order] > judged.margin]
    ]
