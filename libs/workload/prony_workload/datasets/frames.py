"""A table as one JSON object: as pandas writes it, as a dict of lists, and as the hits of a search."""

from typing import Any

from prony_workload.datasets.names import by_meaning

ONE_VALUE_A_ROW = ("text", "question", "input", "message", "query", "input_length", "timestamp")


def _are_row_numbers(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(str(key).isdecimal() for key in value)


def _are_columns(lists: dict[str, Any]) -> bool:
    """One row may be all lists too, as of texts, messages or token ids."""
    if not all(isinstance(each, list) and each for each in lists.values()) or len(set(map(len, lists.values()))) > 1:
        return False
    meanings = by_meaning(lists)
    firsts = [(field, lists[name][0]) for field in ONE_VALUE_A_ROW for name in meanings.get(field, [])]
    if not meanings:
        return len(lists) > 1 and not any(isinstance(each[0], dict) for each in lists.values())
    return any(isinstance(x, str if field in ONE_VALUE_A_ROW[:5] else str | int | float) for field, x in firsts)


def with_hits_as_rows(value: Any) -> Any:
    """Elasticsearch and OpenSearch keep each row in hits.hits[]._source."""
    match value:
        case {"hits": {"hits": list(hits)}} if all(isinstance(hit, dict) and "_source" in hit for hit in hits):
            return {"rows": [hit["_source"] for hit in hits]}
    return value


def rows_in_frame(value: Any) -> list[Any] | None:
    """None if it is no such table."""
    if not isinstance(value, dict) or not value:
        return None
    cells = list(value.values())
    if value.keys() - {"index"} == {"columns", "data"} and all(isinstance(each, list) for each in cells):
        names = list(map(str, value["columns"]))
        fits = all(isinstance(row, list) and len(row) == len(names) for row in value["data"])
        return [dict(zip(names, row, strict=True)) for row in value["data"]] if fits else None
    if all(map(_are_row_numbers, cells)):
        numbers = dict.fromkeys(number for column in cells for number in column)
        is_full = all(len(column) == len(numbers) for column in cells)
        return [{name: column[n] for name, column in value.items()} for n in numbers] if is_full else None
    if _are_row_numbers(value):
        return cells
    return [dict(zip(value, row, strict=True)) for row in zip(*cells, strict=True)] if _are_columns(value) else None
