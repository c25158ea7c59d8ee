"""Images that were put in class folders after the labelling page made a table from those."""

from dataclasses import replace

from patchpool.datasets.columns import GROUP_NAMES
from patchpool.datasets.listing import Listed
from patchpool.datasets.locating import Located
from patchpool.datasets.names import last_split
from patchpool.datasets.origins import lone_group
from patchpool.datasets.tables import Row

NO_LINE = 0


def with_newcomers(located: Located, images: list[Listed]) -> Located:
    """Give each a row, which is on `NO_LINE` of the file, with its folder's class."""
    table, origins = located.table, located.origins
    if not (origins and origins.folders and origins.label_column):
        return located
    listed, rows, entries = {each.name for each in located.entries}, [], []
    for file in (each for each in images if each.entry.name not in listed):
        if folder := next((name for name in file.parts[:-1] if name in origins.folders), None):
            cells = {
                **dict.fromkeys(table.named(*GROUP_NAMES), lone_group(file.path)),
                **dict.fromkeys(table.named("split"), last_split(file.parts[:-1]) or "train"),
                table.column(origins.label_column, "the label column"): origins.folders[folder],
                located.column: file.path,
            }
            rows.append(Row(NO_LINE, [cells.get(at, "") for at in range(len(table.header))]))
            entries.append(file.entry)
    table = replace(table, rows=table.rows + rows)
    return replace(located, table=table, entries=located.entries + entries)
