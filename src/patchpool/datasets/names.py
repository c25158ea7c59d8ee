"""What the names of folders, files and columns say: a split, a mask, or nothing at all."""

import re
from collections.abc import Iterable
from functools import lru_cache
from unicodedata import normalize

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval", "trn", "treino", "entrenamiento"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev", "eval", "evaluation"), "val"),
    **dict.fromkeys(("test", "testing", "tst", "holdout", "heldout", "teste", "prueba"), "test"),
}
IMAGE_WORDS = frozenset({"image", "images", "img", "imgs", "jpegimages"})
MASK_WORDS = (
    *("masks", "mask", "gt", "groundtruth", "ground_truth", "labels", "label", "annotations"),
    *("annotation", "anno", "segmentations", "segmentation", "seg", "trimaps"),
)
# Names for whatever a folder holds, which are therefore not the names of classes.
CONTAINER_WORDS = IMAGE_WORDS | {"data", "dataset", "set", "split"}
# The folders in which `predict --sort` puts the images that it gives no class.
UNANSWERED = ("unknown", "unfamiliar", "unreadable")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_RUN_TOGETHER = re.compile(f"({'|'.join(SPLIT_NAMES)})(?:{'|'.join(CONTAINER_WORDS)})?")
_NO_LABEL = re.compile(
    "(?:un|no|non|not|notyet|without|to|tobe|needs)(label|annotat|tag|sort|class|categor|assign)"
    "(?:[lg]?(?:s|e|y|ed|ing|ions?)|ify|ified|i[sz]ed?)?"
)


def words(name: str) -> list[str]:
    """Cut "TrainSet_2" into "train", "set" and "2"."""
    return [word.casefold() for word in _WORD.findall(name)]


@lru_cache(maxsize=4096)
def split_named(name: str) -> tuple[str, str]:
    """Give the split that a name mentions, or "", and what else it says: "seg" in `seg_train1`."""
    splits, others = set(), []
    name = re.sub(r"(?i)(h[eo]ld)[\W_]?out", "holdout", normalize("NFKC", name))
    for word in _WORD.findall(name):
        if match := _RUN_TOGETHER.fullmatch(word.casefold()):
            splits.add(SPLIT_NAMES[match[1]])
        elif not word.isdigit() and word.casefold() not in CONTAINER_WORDS:
            others.append(word)
    splits = {"train"} if splits == {"train", "val"} else splits
    return splits.pop() if len(splits) == 1 else "", "_".join(others)


@lru_cache(maxsize=4096)
def mentions_masks(name: str) -> bool:
    """Whether a name has a word for masks, as `train_masks` and `GroundTruth` do."""
    own = words(name)
    return not {*own, *map(str.__add__, own, own[1:])}.isdisjoint(MASK_WORDS)


def last_split(names: tuple[str, ...]) -> str:
    """The split named by the last of some folders that names one."""
    return next((split for name in reversed(names) if (split := split_named(name)[0])), "")


def is_container(name: str) -> bool:
    """Whether a folder is named for holding images, as `images` and `ISIC_images_2` are."""
    own = words(name)
    numbered = bool(own) and own[-1].isdigit() and not IMAGE_WORDS.isdisjoint(own)
    return numbered or "".join(own) in CONTAINER_WORDS - {"set", "split"}


def says_no_label(name: str) -> str:
    """For a name such as `no_label` or `Unsorted images`, the word that it denies, or else ""."""
    own = (word for word in words(name) if not word.isdigit() and word not in CONTAINER_WORDS)
    return match[1] if (match := _NO_LABEL.fullmatch("".join(own))) else ""


def is_named_beside(word: str, classes: Iterable[str]) -> bool:
    """Whether a class speaks of what `says_no_label` denied. A bottle, too, may have no label."""
    return any(word in each.casefold() for each in classes)


def stem(name: str) -> str:
    """A file's name without its extension. The number that ends `1.2.840.17` is not one."""
    start, _, end = name.rpartition(".")
    return start if start and not end.isdigit() else name
