"""Random actions in two tabs, against a plain model of the table."""

import csv
from dataclasses import dataclass, field

import pytest
from label_tab import Tab, lay
from seeds import generator

from patchpool import OptionError, read_dataset

NAMES = ["a", "b", "crack, small", "=c", 'd"', "é"]
IMAGES = 6


@dataclass
class Plain:
    """Each image's label and whether it is skipped, and the classes."""

    marks: list = field(default_factory=lambda: [("", False)] * IMAGES)
    classes: list = field(default_factory=list)

    def copy(self):
        return Plain(list(self.marks), list(self.classes))

    def relabel(self, old, new):
        self.marks = [(new if label == old else label, skipped) for label, skipped in self.marks]

    def undo(self, before, after):
        if self.classes == after.classes:
            self.classes = list(before.classes)
        for row, (was, became) in enumerate(zip(before.marks, after.marks, strict=True)):
            if self.marks[row] == became and was[0] in ("", *self.classes):
                self.marks[row] = was
        self.classes += sorted({label for label, _ in self.marks} - {"", *self.classes})


def seen_by(tab):
    state = tab.state()
    marks = [(each["label"], each["skipped"]) for each in state["images"]]
    return Plain(marks, [each["name"] for each in state["classes"]])


def act(rng, tab, seen, truth):
    """Do one thing from what a tab has `seen`, in the `truth` and then in the tab itself."""
    kind = rng.choice(["label"] * 5 + ["clear", "skip", "add", "rename", "merge", "order"])
    name, (old, other) = str(rng.choice(NAMES)), rng.choice(seen.classes or ["a"], 2).tolist()
    if kind in ("label", "clear", "skip"):
        label, changes = old * (kind == "label"), []
        for row in rng.choice(IMAGES, rng.integers(1, 4), replace=False).tolist():
            was, skipped = seen.marks[row]
            change = {"skipped": not skipped} if kind == "skip" else {"label": label}
            changes.append({"id": row, "was": was} | change)
            if truth.marks[row][0] == was and label in ("", *truth.classes):
                truth.marks[row] = (was, not skipped) if kind == "skip" else (label, False)
        return tab.workspace.mark(changes)
    if kind == "add":
        truth.classes += [name] * (name not in truth.classes)
        return tab.edit("add_class", name)
    if kind == "rename":
        if old in truth.classes and name not in truth.classes:
            truth.classes[truth.classes.index(old)] = name
            truth.relabel(old, name)
        return tab.edit("rename_class", old, name)
    if kind == "merge":
        if old != other and {old, other} <= set(truth.classes):
            truth.classes.remove(old)
            truth.relabel(old, other)
        return tab.edit("merge_class", old, other)
    order = rng.permutation(seen.classes).tolist()
    truth.classes = list(dict.fromkeys([c for c in order if c in truth.classes] + truth.classes))
    return tab.edit("order_classes", order)


@pytest.mark.parametrize("servers", [1, 2])
@pytest.mark.parametrize("seed", range(3))
def test_two_tabs_leave_the_table_that_a_plain_model_does(tmp_path, seed, servers):
    pile = lay(tmp_path / "pile", [f"{row}.png" for row in range(IMAGES)])
    rng, truth = generator(seed), Plain()
    tabs = [Tab(pile)] * 2 if servers == 1 else [Tab(pile), Tab(pile)]
    seen, histories, most_labels = [Plain(), Plain()], [[], []], 0
    for _ in range(150):
        at, before = rng.integers(2), truth.copy()
        if histories[at] and rng.random() < 0.2:
            step, *change = histories[at].pop()
            truth.undo(*change)
            tabs[at].edit("undo", step)
        else:
            try:
                step = act(rng, tabs[at], seen[at], truth)["step"]
            except OptionError:
                step = None
            assert (step is None) == (truth == before)
            histories[at] += [(step, before, truth.copy())] * (step is not None)
        seen[at] = seen_by(tabs[at])
        assert seen[at] == truth and not tabs[at].state()["lost"]["count"]
        labelled = {f"{pile}/{row}.png": own for row, (own, _) in enumerate(truth.marks) if own}
        if labelled:
            dataset = read_dataset(pile / "labels.csv")
            assert dict(zip(dataset.images.names, dataset.labels, strict=True)) == labelled
        most_labels = max(most_labels, len(labelled))
    with (pile / "labels.csv").open(encoding="utf-8") as file:
        paths = [row[0] for row in csv.reader(file)]
    assert len(set(paths)) == len(paths) and seen_by(Tab(pile)) == truth and most_labels > 3
