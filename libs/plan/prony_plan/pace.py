"""What paces a phase: a rate, or the times in a file."""

from prony_plan.settings.load import PhaseConfig


def wants_replay(config: PhaseConfig) -> bool:
    offsets = config.start_offset is not None or config.end_offset is not None or config.auto_offset
    return bool(config.fixed_schedule or config.type == "fixed_schedule" or offsets)


def series_of(config: PhaseConfig) -> list[tuple[float, float]]:
    points = config.rate_series if isinstance(config.rate_series, list) else []
    return [(point.time_s, point.qps) for point in points]


def rate_of(config: PhaseConfig) -> float | None:
    """The highest, if it changes."""
    return config.rate or config.user_rate or max((rate for _, rate in series_of(config)), default=None)


def is_paced(config: PhaseConfig) -> bool:
    return bool(rate_of(config) or wants_replay(config))
