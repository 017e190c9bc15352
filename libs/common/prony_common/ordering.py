"""The order in which people expect names that hold numbers."""

import re

# In an address or a version, such as 10.0.1.9, a point begins no fraction.
NUMBER = re.compile(r"(?<![0-9.])[0-9]+\.[0-9]+(?!\.?[0-9])|[0-9]+")


def _padded(number: re.Match[str]) -> str:
    whole, _, fraction = number[0].partition(".")
    return whole.zfill(20) + fraction.ljust(10, "0")


def natural_key(text: str) -> str:
    """Sorts node-2 before node-10, and 0.25 before 0.5. It is text, so SQL can sort by it too."""
    return NUMBER.sub(_padded, text.casefold())
