"""The order in which people expect names that hold numbers."""

import re


def natural_key(text: str) -> list[str | float]:
    """Sorts node-2 before node-10."""
    return [float(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", text))]
