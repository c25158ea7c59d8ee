"""From scenes and their shapes to a data set: a window round each group of shapes, with its mask.

Windows may overlap, but each label is in just one mask. So holding out a group's windows holds out
all of its labels.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchpool import progress
from patchpool.datasets.copies import joined
from patchpool.datasets.dataset import Dataset, ReadOptions, join_splits
from patchpool.datasets.legend import MOST_CLASSES
from patchpool.datasets.legend.drawn import DrawnMask, Look
from patchpool.datasets.listing import Listed, ignored, list_images
from patchpool.datasets.names import last_split
from patchpool.datasets.polygons.burning import Burner, Patch
from patchpool.datasets.polygons.drawing import texts
from patchpool.datasets.polygons.files import read_drawings
from patchpool.datasets.polygons.json_files import BACKGROUND
from patchpool.datasets.polygons.placing import (
    Placed,
    Shapes,
    pair_by_name,
    place_on_ground,
    place_pixels,
)
from patchpool.errors import DataError
from patchpool.images.collection import ListedImages
from patchpool.images.entries import Entry, FileEntry
from patchpool.images.picture import missing_pixels
from patchpool.images.windowed import Windowed, WindowEntry, open_windowed
from patchpool.images.windows import Pair, Window, sides, widened, within
from patchpool.messages import counted, naming, some_of

_CELL = 512  # The most that one window's labels span.
_MOST_WHOLE_PIXELS = 2**24
_BLOCKS = 25  # In all, where the scenes are labelled all over.
_MANY_IMAGES = 5  # From so many pictures on, each is held out whole.
# A window's margin is the widest with which all of them fit in the memory that training has.
_MARGINS, _WINDOW_BYTES = (64, 48, 32, 24), 240_000_000
_GRID = 16  # A window that starts on it is halved as the scene is, and so scores as the map would.
_UNLIKE = 1.25  # Of two scenes' pixels on the ground.


class _Burned(NamedTuple):
    """One scene's `patches`, whose shapes are `rows` of the table, and the rows that clash."""

    file: Listed
    size: Pair
    pixel_bytes: int
    resolution: tuple[float, float] | None
    is_whole: bool
    rows: np.ndarray
    patches: list[Patch]
    clashes: np.ndarray


def read_polygons(path: str, polygons: str, split: str | None, options: ReadOptions) -> Dataset:
    """Read a scene or a folder of scenes, with a file or a folder of shapes."""
    options.refuse(["path_column", "split_column", "images"], "`polygons`")
    with naming(path):
        files = _scene_files(path, options)
    shapes = Shapes(read_drawings(polygons, options))
    look = _look(polygons, shapes, options.background)
    scenes = list(_burn(files, shapes, look.background))
    if not (used := [scene for scene in scenes if scene.patches]):
        raise DataError(f"{polygons}: {_why_nothing(path, shapes, scenes)}")
    _warn_of_faults(polygons, shapes, scenes)
    groups = _group_names(shapes, used, options)
    data = _dataset(used, groups, look)
    names = {scene.file.path for scene in used}
    notes = ignored([file for file in files if file.path not in names], "image", "with no shapes")
    notes += _notes(polygons, shapes, data, look)
    splits = np.array([last_split(s.file.parts[:-1]) for s in used for _ in s.patches])
    if len(set(splits)) > 1 and all(splits):
        data = join_splits({str(name): data.take(splits == name) for name in set(splits)}, split)
    return data.noting(notes)


def _scene_files(path: str, options: ReadOptions) -> list[Listed]:
    if not path or not Path(path).exists():
        raise DataError("there is no such file or folder")
    if Path(path).is_dir():
        return list_images(path, options).images
    return [Listed((Path(path).name,), FileEntry.at(path))]


def _look(polygons: str, shapes: Shapes, given: str | None) -> Look:
    background = BACKGROUND if any(drawing.complete for drawing in shapes.drawings) else None
    if given is not None:
        background = None if given.lower() == "none" else texts([given])[0] or None
    if len(names := {*shapes.labels, background} - {"", None}) > MOST_CLASSES:
        raise DataError(
            f"{polygons}: it has {len(names):,} labels, and a model has at most {MOST_CLASSES} "
            "classes. Name the field that holds the classes, with `label_column`"
        )
    return Look(background, {k: v for each in shapes.drawings for k, v in each.colours.items()})


def _missing(image: Windowed | None, window: Window) -> np.ndarray | bool:
    """Mark the pixels with no data. A band that has none at all may be one that is not used."""
    if image is None:
        return False
    picture = image.picture((slice(0, 1), slice(0, 1)))
    is_plain = picture.pixels.dtype.kind != "f" and not picture.has_alpha
    if is_plain and picture.nodata is None and picture.hidden is None:
        return False
    picture = image.picture(window)
    is_alpha = picture.has_alpha and not picture.measured_bands
    pixels, nodata = picture.pixels[..., : -1 if is_alpha else None], picture.nodata
    numbers = range(1, pixels.shape[2] + 1)
    used = tuple(n for n in numbers if not missing_pixels(pixels, nodata, (n,)).all())
    missing = picture.gaps(used, with_alpha=not is_alpha)
    if is_alpha and image.geography:
        missing |= picture.pixels[..., -1] == 0
    return missing


def _burn(files: list[Listed], shapes: Shapes, background: str | None) -> Iterator[_Burned]:
    """Coordinates lead a drawing to any scene that has some, and its name to one that has none."""
    named = pair_by_name(shapes.drawings, files)
    numbers = range(len(files)) if shapes.by_system else sorted(named)
    with progress.task("Burning shapes" if len(numbers) > 1 else None, len(numbers)) as advance:
        for at in numbers:
            yield _burn_scene(files[at], shapes, named.get(at, []), len(numbers), background)
            advance(1)


def _burn_scene(
    file: Listed, shapes: Shapes, named: list[int], scene_count: int, background: str | None
) -> _Burned:
    stated = next(filter(None, (shapes.drawings[at].size for at in named)), None)
    is_one_of_many = scene_count >= _MANY_IMAGES
    with ExitStack() as opened:
        image, geography, size = None, None, stated or (0, 0)
        # Thousands of photographs need not be decoded just for their sizes.
        if not (is_one_of_many and 0 < size[0] * size[1] <= _MOST_WHOLE_PIXELS):
            image = opened.enter_context(open_windowed(Path(file.entry.name)))
            size = image.size
            geography = image.geography if image.geography and image.geography.is_located else None
        opened.enter_context(naming(file.entry.name))
        if stated and stated != size:
            raise DataError(
                f"it is {size[1]}×{size[0]} pixels, but its shapes were drawn on "
                f"{stated[1]}×{stated[0]}"
            )
        named = [at for at in named if shapes.drawings[at].in_pixels or not geography]
        placed = [Placed(np.zeros(0, int), np.zeros(0, object))]
        placed += [place_pixels(shapes, at, size) for at in named]
        if geography:
            placed += [place_on_ground(shapes, crs, geography, size) for crs in shapes.by_system]
        rows, geometries = map(np.concatenate, zip(*placed, strict=True))
        burner, is_one_group = (
            Burner(geometries, shapes.labels[rows], size),
            is_one_of_many and not geography,
        )
        is_whole = is_one_group and size[0] * size[1] <= _MOST_WHOLE_PIXELS
        patches = burner.patches(
            max(size) if is_whole else _CELL,
            1 if is_one_group else max(_BLOCKS // scene_count, 2),
            # A picture that was drawn on and left empty shows only background.
            background if len(rows) or named else None,
            partial(_missing, image),
        )
        return _Burned(
            file,
            size,
            image.pixel_bytes if image else 0,
            geography.ground.resolution if geography and geography.ground else None,
            is_whole,
            rows,
            list(patches),
            rows[burner.clashes],
        )


def _why_nothing(path: str, shapes: Shapes, scenes: list[_Burned]) -> str:
    first = shapes.drawings[0]
    if not shapes.labels.any():
        return "none of its shapes has a class"
    if any(len(scene.rows) for scene in scenes):
        return f"its shapes mark no pixel of {path} that holds data"
    if first.in_pixels and not scenes:
        wanted = first.image or Path(first.name).stem
        return f"{path} holds none of the images that it was drawn on, such as {wanted}"
    if first.crs and not any(scene.resolution for scene in scenes):
        return f"it has a coordinate system, but {path} has none"
    return f"none of its shapes lies on {path}. Check their names and coordinate systems"


def _warn_of_faults(polygons: str, shapes: Shapes, scenes: list[_Burned]) -> None:
    def warn(features: np.ndarray, what: str) -> None:
        if len(features):
            titles = [shapes.title(each) for each in features[:3]] + [""] * (len(features) - 3)
            progress.warn(
                f"{polygons}: {counted(len(features), 'feature')} {what}: {some_of(titles)}."
            )

    labelled = np.flatnonzero(shapes.feature_labels != "")
    on_a_scene = shapes.features[np.concatenate([scene.rows for scene in scenes])]
    marking = np.concatenate([s.rows[patch.shapes] for s in scenes for patch in s.patches])
    warn(np.setdiff1d(labelled, on_a_scene), "left out, as outside every scene")
    warn(
        np.setdiff1d(np.intersect1d(labelled, on_a_scene), shapes.features[marking]),
        "left out, as on no data, under other shapes, or between the pixels' centres",
    )
    if len(pairs := np.unique(shapes.features[np.vstack([s.clashes for s in scenes])], axis=0)):
        shown = [
            " with ".join(f"{shapes.title(at)} ({shapes.feature_labels[at]})" for at in pair)
            for pair in pairs[:3]
        ]
        progress.warn(
            f"{polygons}: classes overlap in {counted(len(pairs), 'place')}: "
            f"{some_of(shown + [''] * (len(pairs) - 3))}. A shape that lies within another keeps "
            "its class. Elsewhere, the shared pixels are left unlabelled."
        )
    sized = sorted(
        (np.prod(s.resolution) ** 0.5, s.file.path) for s in scenes if s.resolution and s.patches
    )
    if sized and sized[-1][0] > _UNLIKE * sized[0][0]:
        ends = " and ".join(f"{metres:.3g} m in {name}" for metres, name in (sized[0], sized[-1]))
        progress.warn(f"The scenes' pixels differ in size, between {ends}. None is resampled.")


def _group_names(shapes: Shapes, scenes: list[_Burned], options: ReadOptions) -> list[str]:
    """Name each patch's group. A shape that lies on two scenes, or a stated group, joins theirs."""
    stated = options.groups_in([scene.file.path for scene in scenes], False)[0]
    links, names = list[tuple[int, str]](), list[str]()
    for at, scene in enumerate(scenes):
        for patch in scene.patches:
            rows = scene.rows[patch.shapes]
            given = [
                *([] if stated is None else [str(stated[at])]),
                *filter(None, shapes.groups[rows]),
            ]
            keys = [f"near {at} {patch.group}", *(f"shape {row}" for row in rows)]
            links += [(len(names), key) for key in keys + [f"stated {each}" for each in given]]
            own = [] if scene.is_whole else [shapes.title(e) for e in shapes.features[rows[:1]]]
            block = f", block {patch.group + 1}" * (not scene.is_whole)
            names.append([*given, *own, scene.file.path + block][0])
    patches, keys_used = map(np.array, zip(*links, strict=True))
    sets = joined(patches, keys_used)[np.unique(patches, return_index=True)[1]].tolist()
    titles, taken = dict[int, str](), defaultdict[str, int](int)
    for number, name in zip(sets, names, strict=True):
        if number not in titles:  # The parts of one feature share its title.
            taken[name] += 1
            titles[number] = name + f" ({taken[name]})" * (taken[name] > 1)
    return [titles[number] for number in sets]


def _windows(scenes: list[_Burned], margin: int) -> Iterator[tuple[_Burned, Patch, Window]]:
    for scene in scenes:
        # In a small scene, windows that all showed the whole would be taken for copies.
        own = max(scene.size) if scene.is_whole else min(margin, max(scene.size) // 4)
        for patch in scene.patches:
            wide = widened(patch.window, own, scene.size)
            rows, columns = (slice(span.start // _GRID * _GRID, span.stop) for span in wide)
            yield scene, patch, (rows, columns)


def _dataset(scenes: list[_Burned], groups: Sequence[str], look: Look) -> Dataset:
    for margin in _MARGINS:
        windows = list(_windows(scenes, margin))
        if sum(np.prod(sides(w)) * (s.pixel_bytes + 1) for s, _, w in windows) <= _WINDOW_BYTES:
            break
    entries, masks = list[Entry](), list[DrawnMask]()
    for (scene, patch, window), group in zip(windows, groups, strict=True):
        entry: Entry = scene.file.entry
        if not scene.is_whole:
            name = f"{entry.name} at {patch.window[1].start},{patch.window[0].start}"
            entry = WindowEntry(name, str(Path(entry.name).absolute()), window, scene.resolution)
        entries.append(entry)
        where, name = within(patch.window, window), f"The drawing on {entry.name}"
        masks.append(DrawnMask(name, sides(window), where, patch.packed, patch.counts, look, group))
    return Dataset(ListedImages(entries), np.fromiter(masks, object), np.array(groups))


def _notes(polygons: str, shapes: Shapes, data: Dataset, look: Look) -> list[str]:
    labels, groups = shapes.feature_labels, len({mask.group for mask in data.labels})
    notes = [f"Read {counted(len(labels), 'feature')} from {polygons}."]
    if any(isinstance(entry, WindowEntry) for entry in data.images.entries()):
        notes[0] += (
            f" Near ones are kept together, in {counted(groups, 'group')}. The images below are "
            "windows round them."
        )
    if blank := labels.tolist().count(""):
        notes.append(f"No class, or no outline: {counted(blank, 'feature')}, left unlabelled.")
    if look.background is not None:
        notes.append(
            f"Pixels outside every shape are {look.background}. If they are just unlabelled, "
            "pass `background` none."
        )
    return notes
