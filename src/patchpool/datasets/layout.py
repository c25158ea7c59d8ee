"""Finding the splits and the class folders in a tree of images."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple

from patchpool.datasets.listing import Listed, Parts, ignored
from patchpool.datasets.names import (
    UNANSWERED,
    is_container,
    is_named_beside,
    says_no_label,
    split_named,
    words,
)
from patchpool.errors import DataError
from patchpool.messages import counted, some_of

TOP_FOLDERS = "`label_from` '^([^/]+)/'"
_SECOND_FOLDERS = "`label_from` '/([^/]+)/'"
_SERIES_WORDS = {"fold", "split", "set", "part", "subset", "batch", "day", "session", "run"}


class Layout(NamedTuple):
    """Each split's files, whose `parts` no longer name the split. With no splits, the key is ""."""

    splits: dict[str, list[Listed]]
    notes: list[str]


def _split_folders(folders: Collection[Parts], depth: int) -> dict[str, tuple[str, Parts]]:
    """Map the names at a depth that are splits to the split, and to any class in the name."""
    named = {folder[depth]: split_named(folder[depth]) for folder in folders if len(folder) > depth}
    named = {name: meaning for name, meaning in named.items() if meaning[0]}
    kinds = defaultdict(set)
    for split, rest in named.values():
        kinds[rest].add(split)
    families = {rest for rest, splits in kinds.items() if len(splits) > 1}
    inner = {folder[depth : depth + 2] for folder in folders if len(folder) > depth + 1}
    nested = {name for name, _ in inner} & named.keys()
    only_splits = all(folder[depth] in named for folder in folders if len(folder) > depth)
    # A lone "train" among other folders is a class of vehicle, and `test_tube` is a class too.
    if "train" in kinds[""]:
        telling = set(named) if only_splits and nested else nested
    else:
        telling = nested if nested == set(named) else set()
    if not families and len({named[name][0] for name in telling}) < 2:
        return {}
    # The rest of a name is a class, as in `cat_test`, or only tells `test_public` from others.
    classes = {rest for name, (_, rest) in named.items() if rest and name not in nested}
    known = {below for name, below in inner if name in nested}
    if len(families) > 1 and "" not in families:
        classes |= families
    elif classes.isdisjoint(known | families if len(classes) > 1 else known):
        classes = set()
    # Of one split's folders, `test` is used before `test_old`, and then those with class folders.
    plain = {"", *classes} | (set() if "" in families else families)
    ranks = {name: 2 if rest in plain else name in nested for name, (_, rest) in named.items()}
    return {
        name: (split, (rest,) * (rest in classes))
        for name, (split, rest) in named.items()
        if ranks[name] == max(ranks[other] for other in named if named[other][0] == split)
    }


def find_splits(files: list[Listed], by_pattern: bool) -> Layout:
    """Sort files by the highest folders that are named as splits, even inside each class."""
    folders = {file.parts[:-1] for file in files}
    for depth in range(max(map(len, folders))):
        if names := _split_folders(folders, depth):
            break
    else:
        return Layout({"": files}, [])
    inside = [folder for folder in folders if len(folder) > depth and folder[depth] in names]
    parents = sorted({"/".join(folder[:depth]) for folder in inside})
    below = {folder[depth + 1] for folder in inside if len(folder) > depth + 1}
    if len(parents) > 1 and len(below) > 1 and not by_pattern:
        raise DataError(
            f"{some_of(parents)} each hold splits with folders of their own, as separate data sets "
            f"do. Give one of them alone, or if they are the classes, pass {TOP_FOLDERS}"
        )
    splits, outside, in_classes = defaultdict(list), [], depth > 0 and len(below) < 2
    for file in files:
        parts = file.parts
        if len(parts) > depth + 1 and parts[depth] in names:
            split, label = names[parts[depth]]
            splits[split].append(Listed(parts[:depth] + label + parts[depth + 1 :], file.entry))
        elif in_classes and len(parts) > depth:  # Such as a class too small to have been split
            splits["train"].append(file)
        else:
            outside.append(file)
    return Layout(dict(splits), ignored(outside, "image", "outside the splits"))


def unwrapped(files: list[Listed], classes: Collection[str] = ()) -> tuple[list[Listed], list[str]]:
    """Descend through folders that only hold the class folders. Also give notes on that."""
    depth, strays = 0, []
    folders = Counter(file.parts[:-1] for file in files)
    while True:
        sizes, nested = Counter[str](), Counter[str]()
        for folder, count in folders.items():
            if len(folder) > depth:
                sizes[folder[depth]] += count
                nested[folder[depth]] += count * (len(folder) > depth + 1)
        name, size = (sizes.most_common(1) or [("", 0)])[0]
        alone, total = len(sizes) == 1, folders.total()
        holds_folders = nested[name] > size / 2 and (alone or is_container(name))
        if size <= total / 2 or name in classes:
            break
        if not holds_folders and not (alone and split_named(name)[0] and not split_named(name)[1]):
            break
        if size < total:
            strays += [file for file in files if file.parts[:-1][depth : depth + 1] != (name,)]
            files = [file for file in files if file.parts[:-1][depth : depth + 1] == (name,)]
            folders = Counter(file.parts[:-1] for file in files)
        depth += 1
    if not depth:
        return files, []
    notes = [f"Looked inside {'/'.join(files[0].parts[:depth])}/."]
    inner = [Listed(file.parts[depth:], file.entry) for file in files]
    return inner, notes + ignored(strays, "image", "outside it")


def without_unlabelled(files: list[Listed], alone: bool) -> tuple[list[Listed], list[str]]:
    """Leave out folders such as `no_label`. If one class may stand `alone`, one may be left."""
    names = {name for folder in {file.parts[:-1] for file in files} for name in folder}
    denied = {name: word for name in sorted(names) if (word := says_no_label(name))}
    kept = [file for file in files if denied.keys().isdisjoint(file.parts[:-1])]
    if len(kept) in (0, len(files)):
        return files, []
    classes = sorted({file.parts[0] for file in unwrapped(kept)[0] if len(file.parts) > 1})
    for name, word in denied.items():
        if is_named_beside(word, classes) or (len(classes) == 1 and not alone):
            raise _class_or_none(name, classes)
    left = [file for file in files if not denied.keys().isdisjoint(file.parts[:-1])]
    return kept, ignored(left, "image", "whose folder says that they have no label")


def without_unanswered(
    files: list[Listed], known: Collection[str]
) -> tuple[list[Listed], list[str]]:
    """Leave out the folders in which `predict --sort` puts the images that it gives no class.

    People name real classes `unknown` or `unreadable` too, so one such folder alone is in doubt.
    A test split has such a class only if it is among training's, which are `known`.
    """
    inner = unwrapped(files, known)[0]
    tops = {file.parts[0] for file in inner if len(file.parts) > 1}
    folded = {name.casefold() for name in tops}
    names = {
        name
        for name in tops.difference(known)
        if name.casefold() in UNANSWERED and name.casefold().removeprefix("un") not in folded
    }
    if not names or names == tops:
        return files, []
    first, *others = sorted(names)
    # Sorting numbers the folder of a real class that has such a name.
    if not (known or others or first == "unfamiliar" or f"{first} (2)" in folded):
        raise _class_or_none(first, sorted(tops - names))
    left = [file for file in inner if file.parts[0] in names]
    gone = {file.entry.name for file in left}
    kept = [file for file in files if file.entry.name not in gone]
    return kept, ignored(left, "image", "that `predict` gave no class")


def _class_or_none(name: str, classes: list[str]) -> DataError:
    return DataError(
        f"beside {some_of(classes)}, the folder {name} could be a class, or images that have none. "
        f"For a class, pass {TOP_FOLDERS}; if not, `exclude` '{name}'"
    )


def refuse_buried_classes(files: list[Listed]) -> None:
    """Refuse `extra/good` beside `good`, which a detector would learn as a kind of flaw."""
    folders = sorted({file.parts[:-1] for file in files})
    tops = {folder[0] for folder in folders}
    for folder in (each for each in folders if (tops - {each[0]}) & set(each[1:])):
        raise DataError(
            f"the images in {'/'.join(folder)} could be of two classes. Leave them out with "
            f"`exclude` '{folder[0]}', or to go by the top folders, pass {TOP_FOLDERS}"
        )


def check_classes(files: list[Listed], held_out: bool) -> list[str]:
    """Refuse top folders that may well not be classes. Give notes on those that are merged."""
    below: dict[str, set[str]] = defaultdict(set)
    folders = {file.parts[:-1] for file in files}
    for folder in folders:
        below[folder[0]].update(folder[1:2])
    names, notes = sorted(below), []
    if len(names) == 1 and not held_out:
        notes.append("Found one class folder. If file names hold the labels, pass `label_from`.")
    shared = sorted(set.intersection(*below.values())) if len(names) > 1 else []
    for name in names if len(names) > 1 and not held_out else ():
        own, (split, rest) = words(name), split_named(name)
        numbered = len(own) > 1 and len(own[-1].strip("0123456789")) < 2
        if len(shared) > 1 and (split or (numbered and own[0] in _SERIES_WORDS)):
            raise DataError(
                f"{some_of(names)} look like splits or batches, and each holds {some_of(shared)}. "
                f"If those are the classes, pass {_SECOND_FOLDERS}; if not, {TOP_FOLDERS}"
            )
        if is_container(name) or (split and not rest and len(below[name]) > 1):
            raise DataError(
                f"the folder {name} does not look like a class, beside "
                f"{some_of([each for each in names if each != name])}. Give that folder alone, or "
                f"if these are the classes, pass {TOP_FOLDERS}"
            )
    if deeper := sorted("/".join(folder) for folder in folders if len(folder) > 1):
        merged = f"Merged {counted(len(deeper), 'deeper folder')} into the classes above"
        notes.append(f"{merged}: {some_of(deeper)}.")
    if len(shared) > 1:
        notes.append(f"If {some_of(shared)} are the real classes, pass {_SECOND_FOLDERS}.")
    return notes
