"""Reading a folder or an archive whose labels are masks, one for each image."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from patchpool.datasets.dataset import COLUMN_OPTIONS, Dataset, Ignored, ReadOptions, join_splits
from patchpool.datasets.inner_tables import InnerTables
from patchpool.datasets.layout import find_splits
from patchpool.datasets.listing import Listed, Parts, ignored, list_images
from patchpool.datasets.masks import fitting_images, look_flat, separate_masks, shared_key
from patchpool.datasets.names import IMAGE_WORDS, MASK_WORDS, mentions_masks, split_named, stem
from patchpool.errors import DataError
from patchpool.images.collection import ListedImages
from patchpool.images.entries import Entry
from patchpool.images.picture import Draft, Picture, upright_picture
from patchpool.messages import naming, some_of

# A last word with a letter in it, as in `21_manual1` and `im0001.ah`.
_TAG = re.compile(r"(?<=.)[-_. ]\d*[^\W\d_][^\W_]*$")
_PREFIX = re.compile(rf"^(?:{'|'.join([*IMAGE_WORDS, *MASK_WORDS])}|im)[-_. ]?(?=\d)", re.I)
_LAYOUTS = (
    "Put them in masks/ beside images/ under their images' names, or name them as in 7_mask.png, "
    "or list them in a table"
)


def read_mask_folders(root: str, split: str | None, options: ReadOptions) -> Dataset:
    """Read the wanted `split`, or the training split with its test set."""
    listing = list_images(root, options)
    if options.images is None:
        images, masks = _images_and_masks(listing.images)
    else:
        with naming(options.images):
            images, masks = list_images(options.images, options).images, listing.images
    layout = find_splits(images, by_pattern=True)
    tables = InnerTables(listing, images, layout, options)
    splits, notes = dict[str, Dataset](), list(layout.notes)
    if not tables.found:
        options.refuse(COLUMN_OPTIONS, f"a folder with no table of its masks{tables.trouble}")
        if not masks:
            raise DataError(f"it has no masks{tables.trouble}, which `segment` needs. {_LAYOUTS}")
    paired, remarks = ({}, []) if tables.found else _pair(images, masks)
    for name, files in layout.splits.items():
        held_out = name in ("val", "test") or (split == "test" and not name)
        if tables.label(name, ()):
            splits |= tables.read(name, held_out)
        elif any(file.entry.name in paired for file in files):
            splits[name] = _dataset(files, paired, held_out, options)
        else:
            note = f"Ignored the {name} split, of {len(files):,} images: none has a mask."
            notes.append(Ignored(note))
    if not splits:
        raise DataError("only images outside its splits have masks")
    return join_splits(splits, split).noting(listing.notes(tables.used) + remarks + notes)


def _dataset(
    files: list[Listed], paired: dict[str, Entry], held_out: bool, options: ReadOptions
) -> Dataset:
    kept = [file for file in files if file.entry.name in paired]
    notes = ignored([f for f in files if f.entry.name not in paired], "image", "with no mask")
    groups, remarks = options.groups_in([file.path for file in kept], held_out)
    masks = np.fromiter((paired[file.entry.name] for file in kept), object)
    return Dataset(ListedImages(file.entry for file in kept), masks, groups, notes + remarks)


def _tag(name: str) -> str:
    return found[0] if (found := _TAG.search(name)) else ""


def _images_and_masks(files: list[Listed]) -> tuple[list[Listed], list[Listed]]:
    images, masks = separate_masks(files)
    taken = {file.parts for file in masks or _likeliest_masks(files)}
    # Beside `images/`, a flat folder of any name is a rival: DRIVE's `mask/` is not its labels.
    folders: dict[Parts, list[Listed]] = defaultdict(list)
    for file in images:
        folders[file.parts[:-1]].append(file)
    homes = {
        folder[:-1]: folder for folder in folders if IMAGE_WORDS & {"".join(folder[-1:]).lower()}
    }
    for folder, own in folders.items():
        home = homes.get(folder[:-1], folder)
        if folder and home != folder and look_flat(own) and not look_flat(folders[home]):
            taken.update(file.parts for file in own)
    images = [file for file in files if file.parts not in taken]
    return (images, [file for file in files if file.parts in taken]) if images else (files, [])


def _likeliest_masks(files: list[Listed]) -> list[Listed]:
    """Since there must be masks, the names alone may do, or else the pixels alone."""
    everywhere = set.intersection(*(set(file.parts) for file in files))
    by_words, by_folder, by_tag = (defaultdict[object, list[Listed]](list) for _ in range(3))
    for file in files:
        own = [name for name in file.parts if name not in everywhere] or [""]
        by_words[any(map(mentions_masks, own))].append(file)
        folders = (split_named(name)[1] for name in own[:-1])
        by_folder[next(filter(None, folders), "")].append(file)
        by_tag[_tag(stem(own[-1]))].append(file)
    masks = by_words[True]
    for kinds in (by_folder, by_tag):
        if len(masks) in (0, len(files)):
            masks = [file for kind in kinds.values() if look_flat(kind) for file in kind]
    return masks


def _bare(files: list[Listed], others: list[Listed]) -> list[Listed]:
    """Rename files without what only tells them from the `others`: their folders and their tags."""
    shared = {name for file in others for name in file.parts[:-1]}
    shared |= {stem(file.parts[-1]) for file in others}
    folders: dict[Parts, list[Listed]] = defaultdict(list)
    for file in files:
        folders[file.parts[:-1]].append(file)
    # Among folders such as `case1/` or `north/`, one with no partner must not borrow another's.
    steps = {(folder[:at], name) for folder in folders for at, name in enumerate(folder)}
    matched = {parent for parent, name in steps if name in shared}
    kinds = {name for parent, name in steps if parent not in matched and not name[-1].isdigit()}
    renamed = {}
    for folder, own in folders.items():
        names = [stem(file.parts[-1]) for file in own]
        while all(tags := [_tag(name) for name in names]) and (
            len(set(tags)) == 1 or min(Counter(tags).values()) > len(names) / 4 > 1
        ):
            names = [name.removesuffix(tag) for name, tag in zip(names, tags, strict=True)]
        place = [split_named(name)[0] if name in kinds else name for name in folder]
        for file, name in zip(own, names, strict=True):
            parts = (*filter(None, place), _PREFIX.sub("", name) + ".png")
            renamed[file.parts] = Listed(parts, file.entry)
    return [renamed[file.parts] for file in files]


def _owners(images: list[Listed], masks: list[Listed]) -> list[list[Listed]]:
    """Give the images that each mask fits, by their names as they are, or else made bare."""
    fits = list(fitting_images(images, masks))
    by_name = {image.entry.name: image for image in images}
    # Of `7.jpg` and `7.tif`, `predict` names the masks `7.png` and `7.tif.png`.
    in_full = [Listed((*f.parts[:-1], f"{f.parts[-1]}.png"), f.entry) for f in images]
    retries = [] if all(fits) else [(in_full, masks), (_bare(images, masks), _bare(masks, images))]
    for own, theirs in retries:
        for at, found in enumerate(fitting_images(own, theirs)):
            fits[at] = fits[at] or [by_name[image.entry.name] for image in found]
    settled = {own[0].parts for own in fits if len(own) == 1}
    return [[image for image in own if image.parts not in settled] or own for own in fits]


def _pair(images: list[Listed], masks: list[Listed]) -> tuple[dict[str, Entry], list[str]]:
    """Give each image's mask by the image's name, and notes."""
    found: dict[str, list[Listed]] = defaultdict(list)
    unpaired = list[Listed]()
    for mask, owners in zip(masks, _owners(images, masks), strict=True):
        if len(owners) > 1:
            raise DataError(
                f"the mask {mask.path} could belong to {owners[0].path} or {owners[1].path}. Put "
                "the masks in folders like their images', or leave some out with `exclude`"
            )
        (found[owners[0].entry.name] if owners else unpaired).append(mask)
    if not found:
        raise DataError(
            f"no mask ({some_of([mask.path for mask in masks])}) is named as an image is "
            f"({some_of([image.path for image in images])}). {_LAYOUTS}"
        )
    outlined = [(image, found[image.entry.name]) for image in images if image.entry.name in found]
    names = Counter(mask.parts[-1] for _, own in outlined for mask in own)
    paired = {image.entry.name: _one_mask(image, own, names) for image, own in outlined}
    image, own = outlined[0]
    first = own[0].path if len(own) == 1 else f"the objects in {'/'.join(own[0].parts[:-1])}/"
    note = f"Paired images with masks, such as {image.path} with {first}."
    return paired, [note, *ignored(unpaired, "mask", "with no image")]


def _one_mask(image: Listed, masks: list[Listed], names: Counter[str]) -> Entry:
    if len(masks) == 1:
        return masks[0].entry
    folder = masks[0].parts[:-1]
    in_own_folder = (
        all(mask.parts[:-1] == folder != image.parts[:-1] for mask in masks)
        and shared_key((*folder, "mask.png"))[-1:] == shared_key(image.parts)[-1:]
    )
    if not in_own_folder:
        other = next((m for m in masks if m.parts[:-1] != folder), masks[1])
        odd = next(
            name for name in other.parts if name not in masks[0].parts or name == other.parts[-1]
        )
        pattern = odd if odd != other.parts[-1] else "*" + _tag(stem(odd)) + odd[len(stem(odd)) :]
        raise DataError(
            f"{image.path} has several masks: {some_of([mask.path for mask in masks])}. Keep one "
            f"kind, and leave out the others with `exclude`, as in '{pattern}'"
        )
    # Objects are numbered, while the same words for every image name classes.
    if all(names[m.parts[-1]] > 1 and not re.search(r"\d", m.parts[-1]) for m in masks):
        raise DataError(
            f"{image.path} has a mask for each class: {some_of([mask.path for mask in masks])}. "
            "Draw them in one mask, with a number or a colour for each class"
        )
    name = masks[0].entry.name[: -len(masks[0].parts[-1])]
    return _Objects(name, [mask.entry for mask in masks])


@dataclass(slots=True)
class _Objects:
    """The masks of one image's objects, as one."""

    name: str
    parts: list[Entry]

    def picture(self, draft: Draft | None = None) -> Picture:
        union = None
        for part in self.parts:
            with naming(part.name):
                values = part.picture().flattened(backdrop=0).max(axis=2)
                inside = values > values.max() / 2
                if np.count_nonzero(values) > 2 * np.count_nonzero(inside) or (
                    values.max() < 128 and ((values > 0) & (values < values.max())).any()
                ):
                    raise DataError("it has several values, so it is not the mask of one object")
                if union is not None and union.shape != inside.shape:
                    raise DataError(f"its size differs from that of {self.parts[0].name}")
            union = inside if union is None else union | inside
        return upright_picture(np.asarray(union))
