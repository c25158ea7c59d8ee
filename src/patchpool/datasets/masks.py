"""Telling masks from the images that they outline.

Names only raise the suspicion, since "mask" is also a class of face. Pixels settle it.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from patchpool.datasets.listing import Listed, Parts
from patchpool.datasets.names import IMAGE_WORDS, MASK_WORDS, mentions_masks, split_named, stem
from patchpool.errors import DataError, PatchPoolError
from patchpool.images.entries import Entry
from patchpool.images.picture import Draft, Picture, upright_picture
from patchpool.messages import naming

_MARK = re.compile(
    rf"[-_. ]?(?:{'|'.join(MASK_WORDS)})(?:[-_]?\d)?$|^(?:mask|gt|label|seg)[-_. ]", re.I
)
_SAMPLED, _MOST_VALUES, _LEAST_FLAT = 7, 8, 0.8


def _is_flat(file: Listed) -> bool:
    """Whether an image is made of a few values, or nearly all of even patches."""
    with suppress(PatchPoolError), naming(file.path):
        pixels = file.entry.picture().pixels
        corner = pixels[:-1, :-1]
        even = ((corner == pixels[1:, :-1]) & (corner == pixels[:-1, 1:])).all(axis=2)
        return even.sum() >= _LEAST_FLAT * even.size or len(np.unique(pixels)) <= _MOST_VALUES
    return False


def look_flat(files: list[Listed]) -> bool:
    """Whether most of a sample of files could be masks, by their pixels."""
    sample = files[:: len(files) // _SAMPLED + 1]
    return sum(map(_is_flat, sample)) > len(sample) / 2


def shared_key(parts: Parts) -> Parts:
    """What an image's path and its mask's have in common."""
    folders = (
        name
        for name in parts[:-1]
        if not (mentions_masks(name) or split_named(name)[0]) or name[0].isdigit()
    )
    names = (_MARK.sub("", name) for name in (*folders, stem(parts[-1])))
    telling = (name for name in names if name and name.lower() not in IMAGE_WORDS)
    return tuple(name for name, _ in groupby(telling))


def _suspects(files: list[Listed]) -> dict[tuple[str, bool], list[Listed]]:
    """Group the files that may be masks, by their folder or mark and by whether that settles it."""
    folders: dict[Parts, list[Listed]] = defaultdict(list)
    for file in files:
        folders[file.parts[:-1]].append(file)
    homes = {f[:at] for f in folders for at, name in enumerate(f) if name.lower() in IMAGE_WORDS}
    found: dict[tuple[str, bool], list[Listed]] = defaultdict(list)
    for folder, own in folders.items():
        roles = []
        for at, name in enumerate(folder):
            beside_images = folder[:at] in homes and name.lower() not in IMAGE_WORDS
            if mentions_masks(name) or beside_images:
                roles.append((f"{name}/", beside_images and name.lower() in MASK_WORDS))
        if roles:  # The outermost, unless it only wraps the set, as `segmentation/` may.
            found[max(roles, key=lambda role: role[1])] += own
        stems = [stem(file.parts[-1]) for file in own]
        counts, together = Counter(stems), "/".join(stems).lower()
        if len(counts) == len(own) and not any(word in together for word in MASK_WORDS):
            continue
        for file, name in zip(own, stems, strict=True):
            if mark := _MARK.search(name):
                found[mark[0].rstrip("0123456789-_"), _MARK.sub("", name) in counts].append(file)
            elif counts[name] > 1:
                found["*" + file.parts[-1][len(name) :].lower(), False].append(file)
    return found


def separate_masks(files: list[Listed]) -> tuple[list[Listed], list[Listed]]:
    """Return the images, and the masks."""
    taken: set[Parts] = set()
    for (role, certain), members in _suspects(files).items():
        if not certain and not look_flat(members):
            continue
        own = taken | {file.parts for file in members}
        if not (rest := [file for file in files if file.parts not in own]):
            continue
        keys = {
            shared_key(tuple(name for name in file.parts if f"{name}/" != role)) for file in members
        }
        outlined = [file for file in rest if shared_key(file.parts) in keys]
        named = any(map(mentions_masks, members[0].parts))
        if certain or (not look_flat(outlined or rest) and (outlined or named)):
            taken = own
        elif outlined and members[0].parts[:-1] in {file.parts[:-1] for file in outlined}:
            raise DataError(
                f"files such as {members[0].path} and {outlined[0].path} come in pairs, and either "
                "could be a mask. Leave the masks out with `exclude`, as in '*.png', or use every "
                "file with `keep_masks=True`"
            )
    if not taken:
        return files, []
    return [f for f in files if f.parts not in taken], [f for f in files if f.parts in taken]


@dataclass(slots=True)
class _Union:
    """The masks of one image's several flaws, as one."""

    name: str
    parts: list[Entry]

    def picture(self, draft: Draft | None = None) -> Picture:
        masks = (part.picture().flattened(backdrop=0) for part in self.parts)
        return upright_picture(np.logical_or.reduce([marked_pixels(mask) for mask in masks]))


def marked_pixels(mask: np.ndarray) -> np.ndarray:
    """Find the flaws in a mask (H, W, bands). Among a few values, any but zero marks one."""
    values = mask.max(axis=2)
    distinct = np.unique(values[::3, ::3])
    return values > (0 if len(distinct) <= 16 else distinct[-1] / 2)


def fitting_images(images: list[Listed], masks: list[Listed]) -> Iterator[list[Listed]]:
    """Yield the images that each mask could belong to.

    A mask, or else its folder, is named as its image is, and may lack some of the image's folders.
    So one mask may fit an image in each class.
    """
    by_key, by_name = defaultdict(list), defaultdict(list)
    for image in images if masks else ():
        by_key[key := shared_key(image.parts)].append(image)
        for name in {*key[-1:], "_".join(key[-2:])}:
            by_name[name].append((set(key[:-1]), image))
    for mask in masks:
        key, splits = shared_key(mask.parts), _splits(mask) - {""}
        for own in filter(None, (key, key[:-1])):
            near = by_key.get(own) or [f for at, f in by_name[own[-1]] if at >= set(own[:-1])]
            if fitting := [image for image in near if splits <= _splits(image)]:
                yield fitting
                break
        else:
            yield []


def pair_masks(images: list[Listed], masks: list[Listed]) -> tuple[dict[str, Entry], list[Listed]]:
    """Give each image's mask by the image's name, and the masks that have no image."""
    found, unpaired = defaultdict(list), []
    for mask, fitting in zip(masks, fitting_images(images, masks), strict=True):
        for image in fitting:
            found[image.entry.name].append(mask.entry)
        if not fitting:
            unpaired.append(mask)
    paired = {n: _Union(own[0].name, list(own)) if own[1:] else own[0] for n, own in found.items()}
    return dict(paired), unpaired


def _splits(file: Listed) -> set[str]:
    return {split_named(name)[0] for name in file.parts[:-1]}
