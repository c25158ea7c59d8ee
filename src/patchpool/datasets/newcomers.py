"""Following class folders that changed after the labelling page made a table from them."""

from collections import Counter, defaultdict
from dataclasses import replace

from patchpool.datasets.columns import GROUP_NAMES
from patchpool.datasets.listing import Listed
from patchpool.datasets.locating import Located
from patchpool.datasets.names import last_split
from patchpool.datasets.origins import lone_group
from patchpool.datasets.tables import Row

NO_LINE = 0


def with_newcomers(located: Located, images: list[Listed]) -> Located:
    """Drop the rows of images that have left the folders, and add rows for those that have come.

    A new row is on `NO_LINE` of the file, and has the usual label of its folder.
    """
    origins, header = located.origins, located.table.header
    if not (origins and origins.folders and origins.label_column in header):
        return located
    column, folders = header.index(str(origins.label_column)), set(origins.folders)
    gone = {path for path in located.missing if not folders.isdisjoint(path.split("/")[:-1])}
    located = located.keeping([entry.name not in gone for entry in located.entries])
    table = located.table
    listed = {e.name: row.cell(column) for e, row in zip(located.entries, table.rows, strict=True)}
    labels, newcomers = defaultdict[str, Counter[str]](Counter), []
    for file in images:
        folder = next((name for name in file.parts[:-1] if name in folders), None)
        if folder and file.entry.name not in listed:
            newcomers.append((file, folder))
        elif folder:
            labels[folder][listed[file.entry.name]] += 1
    rows = []
    for file, folder in newcomers:
        cells = {
            **dict.fromkeys(table.named(*GROUP_NAMES), lone_group(file.path)),
            **dict.fromkeys(table.named("split"), last_split(file.parts[:-1]) or "train"),
            column: max(labels[folder], key=labels[folder].__getitem__, default=folder),
            located.column: file.path,
        }
        rows.append(Row(NO_LINE, [cells.get(at, "") for at in range(len(table.header))]))
    entries = located.entries + [file.entry for file, _ in newcomers]
    return replace(located, table=replace(table, rows=table.rows + rows), entries=entries)
