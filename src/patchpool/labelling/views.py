"""The page's views: which images each lists, and what it lets a person see of them."""

from typing import Any, NamedTuple

import numpy as np

from patchpool.errors import OptionError
from patchpool.labelling.teacher import BATCH, Teacher

PAGE = 60
_MOST_CARDS, _FEWEST_IN_A_SECTION = 160, 6
_WITH_PROPOSALS = ("ask", "proposals", "doubtful")


class Section(NamedTuple):
    """Images under one title. Those that are `at_random` are shown with no label or proposal."""

    title: str
    rows: Any
    at_random: tuple[int, ...] = ()


def sections_of(
    view: str, teacher: Teacher, classes: list[str], confirmed: np.ndarray, only: str | None
) -> list[Section]:
    """List a view. One that goes by class can be narrowed to `only` one."""
    numbers = [at for at, name in enumerate(classes) if only in (None, name)]
    match view:
        case "clusters" if teacher.ready.any():
            return [
                Section(f"Cluster {at}, about {share:.0%} of the unlabelled images", rows)
                for at, (rows, share) in enumerate(teacher.clusters(), 1)
            ]
        case "clusters":
            return [Section("", teacher.pile.in_order((teacher.labels < 0) & ~teacher.skipped))]
        case "ask":
            asked, drawn = teacher.questions()
            return [Section("", asked + drawn, tuple(drawn))]
        case "random":
            return [Section("", drawn := teacher.at_random(BATCH), tuple(drawn))]
        case "proposals":
            proposed = teacher.proposals()
            return [Section(classes[at], proposed[at]) for at in numbers]
        case "doubtful":
            rows = teacher.doubtful()
            is_open = ~(confirmed | teacher.skipped)[rows]
            return [Section("", rows[is_open & np.isin(teacher.labels[rows], numbers)])]
        case "labelled":
            return [Section(classes[at], np.flatnonzero(teacher.labels == at)) for at in numbers]
        case "skipped":
            return [Section("", np.flatnonzero(teacher.skipped))]
        case "unreadable":
            return [Section("", sorted(teacher.pile.failures))]
    raise OptionError("There is no such view")


def page_size(sections: int) -> int:
    """How many images each of so many sections shows at first."""
    return min(max(_MOST_CARDS // max(sections, 1), _FEWEST_IN_A_SECTION), PAGE)


def hints(
    view: str, section: Section, row: int, teacher: Teacher, classes: list[str]
) -> dict[str, Any]:
    """Give what a card says beyond its label: that it was drawn at random, or any proposal."""
    if row in section.at_random:
        return {"random": True, "drawn": teacher.can_spare_labels}
    if view not in _WITH_PROPOSALS or teacher.apart[row] or not teacher.ready[row]:
        return {}
    if teacher.proposer is None:
        return {}
    chances = teacher.proposer.probabilities[row]
    return {"proposal": classes[chances.argmax()], "probability": float(chances.max())}
