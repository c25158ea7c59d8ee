"""JSON as a table: lists of records, and the exports of Label Studio and FiftyOne."""

import json
import re
from collections.abc import Iterator
from typing import Any

from patchpool.datasets.columns import LABEL_NAMES
from patchpool.datasets.exports import REGIONS
from patchpool.datasets.tables import Row, Table, parse_table
from patchpool.errors import DataError
from patchpool.images.formats import has_image_suffix

_MOST_COLUMNS = 20_000
_NOT_SPACE = re.compile(r"\S")
_ANSWER_KEYS = ("choices", "label", "number", "rating", "taxonomy", "classifications")
_REGION_KEYS = {"original_width", "bounding_box", "detections", "polylines"}

Record = dict[str, Any]


def read_table(name: str, content: bytes, path_column: str | None) -> Table:
    """Read a table of any format. In a JSON list, each record counts as a line."""
    if not name.lower().endswith((".json", ".jsonl", ".ndjson")):
        return parse_table(name, content, path_column)
    try:
        documents = list(_documents(content.decode("utf-8-sig")))
    except UnicodeDecodeError as error:
        raise DataError(f"it is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise DataError(f"line {error.lineno} is not a JSON object ({error.msg})") from None
    found = list(enumerate(_records(documents[0][1]), 1)) if len(documents) == 1 else documents
    if not found or not all(isinstance(record, dict) for _, record in found):
        raise DataError("it is not a list of JSON objects, one for each image")
    lines, records = zip(*((n, own) for n, each in found for own in _answers(each)), strict=True)
    header = list(dict.fromkeys(key for record in records for key in record))
    if not 0 < len(header) <= _MOST_COLUMNS:
        raise DataError(f"it has {len(header):,} keys, and a table has 1 to {_MOST_COLUMNS:,}")
    rows = [
        Row(n, [_cell(own.get(key)) for key in header])
        for n, own in zip(lines, records, strict=True)
    ]
    for key in header:
        if key in LABEL_NAMES and any(_is_region(record.get(key)) for record in records):
            raise DataError(f"its '{key}' is an annotation {REGIONS}")
    return Table([key.strip() for key in header], [row for row in rows if any(row.cells)])


def _documents(text: str) -> Iterator[tuple[int, Any]]:
    """Yield the one value of a JSON file, or the many of JSON Lines, each after its line."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, start := found.start())
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _records(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else []
    if isinstance(labels := document.get("labels"), dict) and "classes" in document:  # FiftyOne's
        names = dict(enumerate(document["classes"] or ()))
        return [
            {"image": image, "label": names.get(label, label) if type(label) is int else label}
            for image, label in labels.items()
        ]
    values = list(document.values())
    if any(map(has_image_suffix, document)):  # A label, or a record, under each image's name
        records = (own if isinstance(own, dict) else {"label": own} for own in values)
        return [{"image": image} | own for image, own in zip(document, records, strict=True)]
    lists = [own for own in values if own and isinstance(own, list) and isinstance(own[0], dict)]
    return lists[0] if len(lists) == 1 and "data" not in _dicts(document) else [document]


def _dicts(record: Record) -> Record:
    return {key: value for key, value in record.items() if isinstance(value, dict)}


def _answers(record: Record) -> list[Record]:
    """Flatten a FiftyOne sample, or a Label Studio task to a record for each person's answer."""
    if "_media_type" in record:
        fields = {k: v for k, v in _dicts(record).items() if "_cls" in v and k != "metadata"}
        named = {"label": next(iter(fields.values()))} if len(fields) == 1 else fields
        return [{"filepath": record.get("filepath"), "sample tags": record.get("tags")} | named]
    if "data" not in _dicts(record) or "annotations" not in record:
        return [record]
    # A label that was imported with the task is not the answer.
    data = {f"data.{k}" if k.lower() in LABEL_NAMES else k: v for k, v in record["data"].items()}
    answers = []
    for annotation in record["annotations"]:
        results = [] if annotation.get("was_cancelled") else annotation.get("result") or []
        whole = {each["from_name"]: each["value"] for each in results if _is_answer(each)}
        answers += [data | (whole or {"label": results})] if results else []
    return answers or [data]


def _is_answer(result: Record) -> bool:
    return not _is_region(result) and any(key in result.get("value", ()) for key in _ANSWER_KEYS)


def _is_region(value: Any) -> bool:
    own = value[0] if value and isinstance(value, list) else value
    return isinstance(own, dict) and not _REGION_KEYS.isdisjoint(own)


def _cell(value: Any) -> str:
    if isinstance(value, dict) and (keys := [key for key in _ANSWER_KEYS if key in value]):
        return _cell(value[keys[0]])
    if isinstance(value, list) and len(value) < 2:
        return _cell(value[0] if value else None)
    if value is None or value != value:  # Python and pandas write NaN for a gap.
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
