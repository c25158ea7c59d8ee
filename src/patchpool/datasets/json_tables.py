"""JSON as a table: records, columns, and the exports of Label Studio and FiftyOne."""

import json
import re
from collections.abc import Iterator
from typing import Any

from patchpool.datasets.columns import LABEL_NAMES
from patchpool.datasets.exports import refuse_export
from patchpool.datasets.tables import Row, Table, parse_table
from patchpool.errors import DataError
from patchpool.images.formats import has_image_suffix

_MOST_COLUMNS = 20_000
_NOT_SPACE = re.compile(r"\S")
_ANSWER_KEYS = ("choices", "label", "number", "rating", "taxonomy", "classifications")

Record = dict[str, Any]


def read_table(name: str, content: bytes, path_column: str | None) -> Table:
    """Read a table of any format. In a JSON list, each record counts as a line."""
    if not name.lower().endswith((".json", ".jsonl", ".ndjson")):
        return parse_table(content, path_column)
    refuse_export(name, content)
    try:
        found = list(_documents(content.decode("utf-8-sig")))
    except UnicodeDecodeError as error:
        raise DataError(f"it is not UTF-8 text (byte {error.start}); save it as UTF-8") from None
    except json.JSONDecodeError as error:
        raise DataError(f"line {error.lineno} is not valid JSON ({error.msg})") from None
    found = list(enumerate(_records(found[0][1]), 1)) if len(found) == 1 else found
    if not found or not all(isinstance(record, dict) for _, record in found):
        raise DataError("it is not a list of JSON objects, one for each image")
    parts = [(line, *own) for line, record in found for own in _fields_and_answers(record)]
    # Where people were asked one question, its answer is the label, whatever it was called.
    asked = {key for *_, answers in parts for key in answers}
    if len(asked) < 2 and (asked or _is_task(found[0][1])):
        key = min(asked, default="label")
        title = key if key.lower() in LABEL_NAMES else "label"
        parts = [(line, own, answers | {title: answers.get(key)}) for line, own, answers in parts]
    header = list(dict.fromkeys(key for _, own, answers in parts for key in own | answers))
    if not 0 < len(header) <= _MOST_COLUMNS:
        raise DataError(f"it has {len(header):,} keys, and a table has 1 to {_MOST_COLUMNS:,}")
    rows = (Row(n, list(map(_cell, map((own | said).get, header)))) for n, own, said in parts)
    return Table([key.strip() for key in header], [row for row in rows if any(row.cells)])


def _documents(text: str) -> Iterator[tuple[int, Any]]:
    """Yield the one value of a JSON file, or the many of JSON Lines, each after its line."""
    decoder, line, start, end = json.JSONDecoder(), 1, 0, 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, start := found.start())
        value, end = decoder.raw_decode(text, start)
        yield line, value


def _records(document: Any) -> list[Any]:
    if isinstance(document, list):
        return [_numbered(own) for own in document]
    if not isinstance(document, dict) or _is_task(document):
        return [document]
    if "classes" in document and isinstance(document.get("labels"), dict):  # FiftyOne's
        labels, classes = document["labels"], document["classes"]
        return [{"image": key, "label": _class_of(own, classes)} for key, own in labels.items()]
    if any(map(has_image_suffix, document)):  # A label, or a record, under each image's name
        return [
            {"image": key} | (own if isinstance(own, dict) else {"label": own})
            for key, own in document.items()
        ]
    lists = [own for own in document.values() if own and isinstance(own, list)]
    if len(nested := [own for own in lists if isinstance(own[0], dict | list)]) == 1:
        return _records(nested[0])
    if document and all(isinstance(own, dict | list) for own in document.values()):  # Columns
        columns = {key: _numbered(own) for key, own in document.items()}
        if len({frozenset(own) for own in columns.values()}) == 1:
            rows = next(iter(columns.values()))
            return [{key: own[row] for key, own in columns.items()} for row in rows]
    return [document]


def _numbered(values: Any) -> Any:
    """Key a list's values by their numbers, from 1. Anything else is left as it is."""
    return {str(n): own for n, own in enumerate(values, 1)} if isinstance(values, list) else values


def _class_of(label: Any, classes: list[str] | None) -> Any:
    if isinstance(label, list):
        return [_class_of(each, classes) for each in label]
    text = _cell(label)
    if not (classes and text) or (isinstance(label, str) and label in classes):
        return label
    if (number := text.removesuffix(".0")).isdigit() and int(number) < len(classes):
        return classes[int(number)]
    if text in classes:
        return text
    raise DataError(f"it has the label {text}, which is not among its {len(classes)} classes")


def _is_task(record: Record) -> bool:
    return isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)


def _fields_and_answers(record: Record) -> list[tuple[Record, Record]]:
    """Open up a FiftyOne sample, or a Label Studio task, which has a row for each annotation."""
    if "_media_type" in record:
        said = {k: v for k, v in record.items() if isinstance(v, dict) and "label" in v}
        return [({"filepath": record.get("filepath"), "sample tags": record.get("tags")}, said)]
    if not _is_task(record):
        return [(record, {})]
    # Neither a label that came with the task nor a model's prediction is an answer.
    data = {f"data.{k}" if k.lower() in LABEL_NAMES else k: v for k, v in record["data"].items()}
    answers = (
        {own["from_name"]: own["value"] for own in each.get("result") or () if _is_answer(own)}
        for each in record["annotations"]
        if not each.get("was_cancelled")
    )
    return [(data, said) for said in answers if said] or [(data, {})]


def _is_answer(result: Record) -> bool:
    """Whether it is about the whole image. One about a region states the image's size."""
    value = () if "original_width" in result else result.get("value", ())
    return any(key in value for key in _ANSWER_KEYS)


def _cell(value: Any) -> str:
    if isinstance(value, dict) and (keys := [key for key in _ANSWER_KEYS if key in value]):
        return _cell(value[keys[0]])
    if isinstance(value, list) and len(value) < 2:
        return _cell(value[0] if value else None)
    if value is None or value != value:  # Python and pandas write NaN for a gap.
        return ""
    return value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
