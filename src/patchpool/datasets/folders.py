"""Reading a folder or an archive, labelled by its class folders, by a pattern or by its tables."""

from collections.abc import Collection
from dataclasses import replace

from patchpool.datasets.dataset import (
    COLUMN_OPTIONS,
    SPLITS,
    Dataset,
    Ignored,
    ReadOptions,
    join_splits,
)
from patchpool.datasets.exports import refuse_exports
from patchpool.datasets.inner_tables import InnerTables
from patchpool.datasets.labels import as_labels, extract
from patchpool.datasets.layout import (
    check_classes,
    find_splits,
    refuse_buried_classes,
    unwrapped,
    without_unanswered,
    without_unlabelled,
)
from patchpool.datasets.listing import Listed, ignored, list_images
from patchpool.datasets.masks import pair_masks, separate_masks
from patchpool.datasets.names import UNANSWERED, is_container, says_no_label, split_named
from patchpool.errors import DataError
from patchpool.images.collection import ListedImages
from patchpool.messages import counted, some_of


def read_folders(root: str, split: str | None, options: ReadOptions) -> Dataset:
    """Read the wanted `split`, or the training split with its test set."""
    options.refuse(["images"], "a folder or an archive")
    listing = list_images(root, options)
    files, masks = (listing.images, []) if options.keep_masks else separate_masks(listing.images)
    layout = find_splits(files, by_pattern=options.label_from is not None)
    tables = InnerTables(listing, files, layout, options)
    training = layout.splits.get("train") or layout.splits.get("") or files
    if options.tags and not tables.found:
        raise _no_tags(tables.trouble)
    if not (options.label_from or tables.name_labels()):
        # A detector needs only one class, and takes images with none for good.
        if (named := _class_folders(training)) < (1 if options.default_label else 2):
            refuse_exports(listing.others)
        if masks and not (named or tables.found or options.default_label):
            raise _only_masks(masks)
        if tables.trouble and not (named or tables.found or options.default_label):
            raise _no_classes(tables.trouble)
    if not tables.found:
        options.refuse(COLUMN_OPTIONS, f"a folder with no table of its images{tables.trouble}")
    notes = layout.notes + ignored(masks, "mask", "(`keep_masks=True` takes them for images)")
    paired, unpaired = pair_masks(files, masks)
    if len(paired) == len(files) and not options.default_label:
        notes.append("Every image has a mask. To learn those instead, pass `segment=True`.")
    if unpaired:
        shown = some_of([file.path for file in unpaired])
        notes.append(f"Found no image for {counted(len(unpaired), 'mask')}: {shown}.")

    splits: dict[str, Dataset] = {}
    wrappers = set(training[0].parts[:-1])  # A flat test split may lie in the same folders.
    for name in ("", *SPLITS):
        if not (members := layout.splits.get(name)):
            continue
        held_out = name in ("val", "test") or (split == "test" and not name)
        has_classes = "train" in splits and not options.tags
        classes = set(splits["train"].labels.tolist()) if has_classes else set()
        try:
            if tables.label(name, classes):
                splits |= tables.read(name, held_out)
            elif options.tags:
                raise _no_tags(tables.trouble)
            else:
                splits[name] = _labelled(members, classes, held_out, options, tables.trouble)
            if not classes or options.regression:
                continue
            labels = set(splits[name].labels.tolist())
            # A detector's test set has classes of its own.
            is_named = any(map(_is_class, labels - wrappers))
            own = is_named and (options.default_label or len(classes) == 1)
            if not own and classes.isdisjoint(labels):
                del splits[name]
                raise DataError(f"its labels, {some_of(sorted(labels))}, are not training classes")
        except DataError as error:
            if name in ("", "train"):
                raise
            # Competitions publish their test images without labels.
            notes.append(Ignored(f"Ignored the {name} split, of {len(members):,} images: {error}."))
    notes = listing.notes(tables.used) + notes
    try:
        dataset = join_splits(splits, split).noting(notes)
    except DataError as error:
        raise DataError(" ".join([f"{error}.", *notes[-2:]])) from None
    return replace(dataset, masks=paired, test=dataset.test and replace(dataset.test, masks=paired))


def _is_class(name: str) -> bool:
    """Whether a folder's name can say what its images show."""
    return not (is_container(name) or says_no_label(name) or name.lower() in UNANSWERED)


def _class_folders(files: list[Listed]) -> int:
    tops = {file.parts[0] for file in unwrapped(files)[0] if len(file.parts) > 1}
    return sum(_is_class(name) and not split_named(name)[0] for name in tops)


def _only_masks(masks: list[Listed]) -> DataError:
    return DataError(
        f"it has masks, such as {masks[0].path}, and its images are not in class folders. "
        "To learn a class for every pixel, pass `segment=True`; if the images' names hold "
        "their labels, pass `label_from` with a regular expression"
    )


def _no_classes(trouble: str) -> DataError:
    return DataError(
        f"its images are not in class folders{trouble}; "
        "if their names hold the labels, pass `label_from` with a regular expression. If they have "
        "no labels yet, use patchpool label, or --anomaly if all are good"
    )


def _no_tags(trouble: str) -> DataError:
    return DataError(f"no table lists its images{trouble}, and `tags` come from a table")


def _labelled(
    files: list[Listed],
    classes: Collection[str],
    held_out: bool,
    options: ReadOptions,
    trouble: str,
) -> Dataset:
    alone = bool(classes or held_out or options.default_label)
    left_out: list[str] = []
    if not options.label_from:
        files, unlabelled = without_unlabelled(files, alone)
        files, unanswered = without_unanswered(files, classes)
        left_out = unlabelled + unanswered
    files, notes = unwrapped(files, classes)
    notes += left_out
    loose = sum(len(file.parts) == 1 for file in files)
    if options.default_label and not (classes or options.label_from) and loose > len(files) / 2:
        notes.append(f"Took the {loose:,} images in no class folder for {options.default_label}.")
        folder = (options.default_label,)
        files = [Listed(folder * (len(parts) == 1) + parts, entry) for parts, entry in files]
    if options.label_from is None:
        notes += ignored([f for f in files if len(f.parts) == 1], "image", "in no class folder")
        if not (files := [file for file in files if len(file.parts) > 1]):
            raise _no_classes(trouble)
        if options.default_label and not (classes or held_out):
            refuse_buried_classes(files)
        notes += check_classes(files, held_out=bool(classes or options.default_label))
    paths = [file.path for file in files]
    if options.label_from is None:
        texts = [file.parts[0] for file in files]
    else:
        texts = extract(options.label_from, paths, "`label_from`")
    groups, remarks = options.groups_in(paths, held_out)
    images = ListedImages(file.entry for file in files)
    return Dataset(images, as_labels(texts, paths, options.regression), groups, notes + remarks)
