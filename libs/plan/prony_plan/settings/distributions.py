"""A length, a count or a delay that may vary."""

from prony_plan.settings.base import Amount, Flag, Positive, Section


class LengthConfig(Section, forbid_unknown_fields=True):
    mean: Amount | None = None
    stddev: Amount = 0
    median: Amount | None = None
    min: Amount | None = None
    max: Amount | None = None
    peaks: "list[Peak]" = []
    points: "list[Point]" = []


class Peak(LengthConfig):
    weight: Positive = 1


class Point(Section, forbid_unknown_fields=True):
    value: Amount
    weight: Positive = 1


def length_flags(stems: str, path: str, help: str, short: str = "") -> list[Flag]:
    """The flags for a mean and for its standard deviation."""
    means = [*short.split(), *(f"{stem}-mean" for stem in stems.split())]
    deviations = [f"{stem}-stddev" for stem in dict.fromkeys([*short.split(), *stems.split()])]
    return [
        Flag(" ".join(means), f"{path}.mean", "N", help, common=bool(short)),
        Flag(" ".join(deviations), f"{path}.stddev", "N", f"The standard deviation of {means[0]}."),
    ]
