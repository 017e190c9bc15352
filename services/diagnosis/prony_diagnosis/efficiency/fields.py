"""The fields of a model's config.json, each checked as it is read."""

from typing import Any

MAX_SIZE = 1 << 24
MAX_LAYERS = 1024


class NoFigure(Exception):
    """Something that a figure needs is not known. The text says what, in whole sentences."""


def quoted(value: object) -> str:
    return repr(value)[:80]


class Fields:
    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def optional(self, *names: str) -> int | None:
        """The first of them that is set. It may be 0."""
        for name in names:
            value = self.values.get(name)
            if value is None:
                continue
            if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= MAX_SIZE or value % 1:
                raise NoFigure(f"The model's {name} is {quoted(value)}, not a whole number up to {MAX_SIZE:,}.")
            return int(value)
        return None

    def size(self, *names: str) -> int:
        if not (value := self.optional(*names)):
            raise NoFigure(f"The model's config has no {' or '.join(names)}.")
        return value

    def flag(self, name: str) -> bool:
        value = self.values.get(name)
        if value is not None and not isinstance(value, bool):
            raise NoFigure(f"The model's {name} is {quoted(value)}, not true or false.")
        return bool(value)

    def items(self, name: str) -> list[Any] | None:
        value = self.values.get(name)
        if value is not None and not isinstance(value, list):
            raise NoFigure(f"The model's {name} is {quoted(value)}, not a list.")
        return value

    def section(self, name: str) -> "Fields | None":
        value = self.values.get(name)
        if value is not None and not isinstance(value, dict):
            raise NoFigure(f"The model's {name} is {quoted(value)}, not an object.")
        return Fields(value) if value else None

    def word(self, name: str) -> str:
        return str(self.values.get(name) or "").strip().lower()

    def layer_count(self) -> int:
        if (count := self.size("num_hidden_layers")) > MAX_LAYERS:
            raise NoFigure(f"The model has {count:,} layers, and the limit is {MAX_LAYERS:,}.")
        return count

    def by_layer(self, name: str) -> list[Any] | None:
        """A list may go on with layers that predict further tokens. They are left out."""
        items = self.items(name)
        if items and len(items) < self.layer_count():
            raise NoFigure(f"The model's {name} lists {len(items)} of its {self.layer_count()} layers.")
        return items[: self.layer_count()] if items else None
