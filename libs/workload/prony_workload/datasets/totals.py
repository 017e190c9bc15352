"""Rows that stand for several requests: the totals of a period, and the bars of a histogram."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from prony_common.errors import UsageError
from prony_common.plan import SECOND
from prony_workload.datasets import tables, values
from prony_workload.datasets.account import Account, flag_for
from prony_workload.datasets.dates import DATE_ONLY
from prony_workload.datasets.names import by_meaning, plain_name
from prony_workload.datasets.source import Source
from prony_workload.datasets.tables import MAX_ROWS, Block
from prony_workload.datasets.times import times_in
from prony_workload.datasets.values import Integers

ANY_TOTAL = 1 << 60
# Few single requests are longer.
LONG_INPUT = 1_000_000
LONG_OUTPUT = 200_000
LONG_FOR_A_TIMETABLE = 32_000
SHORTEST_PERIOD = 10 * SECOND
ROUNDED_SHARES = 0.02
A_LENGTH = "len|isl"
A_MEAN = "avg|average|mean|median|p50|perreq"
A_SUM = "total|sum"
A_RATE = re.compile("rpm|tpm|rps|qps|(requests|tokens)per(sec(ond)?|min(ute)?|hour)")
A_GROUP = re.compile("model(name|version|id)?|apikey|workspace|project|usagetype")
OF_AN_EXPORT = ("nummodelrequests", "apirequests")


def _is_named(pattern: str, block: Block, side: str = "input_length") -> bool:
    return bool(re.search(pattern, plain_name(block.origins.get(side, ""))))


def _has_a_row_a_period(chosen: Block, time_unit: str | None) -> bool:
    with suppress(UsageError):  # whoever reads the times says what is wrong with them
        return "timestamp" in chosen.columns and bool(_regular_step(times_in(chosen, "timestamp", time_unit)))
    return False


def _has_a_row_a_day(table: Block) -> bool:
    """Or one for each day and model, key or project."""
    meanings = by_meaning(table.columns)
    names = [*meanings.get("date", []), *meanings.get("timestamp", [])]
    if len(names) != 1 or not all(DATE_ONLY.fullmatch(str(day)) for day in table.columns[names[0]]):
        return False
    groups = [name for name in table.columns if A_GROUP.fullmatch(plain_name(name))]
    keys = zip(*(map(str, table.columns[name]) for name in (*names, *groups)), strict=True)
    return len(set(keys)) == len(table) and len(set(table.columns[names[0]])) > 2


def refuse_uncounted_totals(table: Block, chosen: Block, time_unit: str | None) -> None:
    """A bill gives tokens, but no count of requests. `table` has the file's own columns."""
    are_means = _is_named(A_MEAN, chosen)
    is_a_length = _is_named(A_LENGTH, chosen) and not are_means
    if "input_length" not in chosen.columns or "hash_ids" in chosen.columns or is_a_length:
        return
    inputs, outputs = (np.median(values.counts(chosen, side, ANY_TOTAL)) for side in ("input_length", "output_length"))
    has_a_rate = any(A_RATE.fullmatch(plain_name(name)) for name in table.columns)
    is_periodic = (inputs > LONG_FOR_A_TIMETABLE or has_a_rate) and _has_a_row_a_period(chosen, time_unit)
    if are_means or inputs > LONG_INPUT or outputs > LONG_OUTPUT or is_periodic or _has_a_row_a_day(table):
        what = "means" if are_means else "totals"
        cause = f"its rows, of about {inputs:,.0f} input tokens, look like {what}, and do not say of how many requests"
        fix = (
            "Export single requests, or name their count with --input-columns requests=COLUMN. "
            f"If each row is one request, pass {flag_for('input_length', chosen.origins['input_length'])}."
        )
        raise chosen.error(0, cause, fix)


def shares_as_counts(cells: Sequence[Any], are_weights: bool) -> list[int] | None:
    """Of 100 requests, or of as many more as the smallest share needs. None unless they add up to 1 or to 100, or the
    user says that they `are_weights`."""
    texts = [str(cell or 0).strip("% ") for cell in cells]
    try:
        shares = np.array([text.replace(",", ".") for text in texts], np.float64)
    except ValueError:
        return None
    whole = next((each for each in (1, 100) if abs(shares.sum() / each - 1) <= ROUNDED_SHARES), None)
    has_fractions = np.isfinite(shares).all() and (shares % 1).any() and not any(map(values.GROUPED.fullmatch, texts))
    if are_weights and has_fractions and not whole:
        whole = shares.sum()
    if not whole or shares.min() < 0 or shares.max() == whole == 1:  # a lone 1 is a count
        return None
    for requests in (100, 1000, 10_000):
        counts = shares * requests / whole
        if np.allclose(counts, counts.round()):
            break
    return [round(count) for count in counts]


def _share(totals: Integers, counts: Integers, numbers: Integers) -> list[int | None]:
    """The part of each total that the request of that number gets."""
    shares = totals // counts + (numbers < totals % counts)
    return [None if total < 0 else share for total, share in zip(totals.tolist(), shares.tolist(), strict=True)]


def _regular_step(starts: Integers) -> int | None:
    """The length of the periods, if most of them follow each other and the others skip whole ones."""
    gaps = np.diff(np.unique(starts)).astype(np.int64)
    if len(gaps) < 2 or (step := int(gaps.min())) < SHORTEST_PERIOD:
        return None
    return step if not (gaps % step).any() and 2 * (gaps == step).sum() > len(gaps) else None


class Totals:
    """The first block decides whether the tokens are sums, and how long a period is."""

    def __init__(self, source: Source, account: Account) -> None:
        self._source = source
        self._account = account
        self._are_sums: bool | None = False if source.columns.get("repeats") else None
        self._step: int | None = None

    def _holds_sums(self, block: Block, counts: Integers, inputs: Integers, has_periods: bool) -> bool:
        name = block.origins.get("requests", "requests")
        is_a_mix = "share" in by_meaning([name]) and not self._source.columns.get("requests")
        if is_a_mix or _is_named(A_MEAN, block):
            return False
        too_few = (inputs > 0) & (inputs < counts)
        # A period's failed requests are counted too, but have no tokens.
        are_lengths = 2 * too_few.sum() > (inputs > 0).sum() if has_periods else too_few.any()
        if self._source.columns.get("requests"):
            if are_lengths:
                cause = "it has fewer tokens than requests, so it is no total"
                raise block.error(int(too_few.argmax()), cause, f"Pass {flag_for('repeats', name)} instead.")
            return True
        if are_lengths or (_is_named(A_LENGTH, block) and not has_periods):
            return False
        if has_periods or plain_name(name) in OF_AN_EXPORT or inputs.max() > LONG_INPUT:
            return True
        cause = f"its tokens may be the total of the requests in {name}, or the length of each"
        fix = f"For totals, pass {flag_for('requests', name)}. For lengths, pass {flag_for('repeats', name)}."
        raise block.error(int(counts.argmax()), cause, fix)

    def _is_a_sum(self, block: Block, side: str) -> bool:
        """A table may have the total of one side and the mean of the other."""
        if _is_named(A_MEAN, block, side):
            return False
        return bool(self._are_sums) or (_is_named(A_MEAN, block) and _is_named(A_SUM, block, side))

    def _periods(self, block: Block, counts: Integers) -> tuple[Integers, Integers]:
        """The start and the length of each."""
        starts = times_in(block, "timestamp", self._source.time_unit)
        if "end_time" in block.columns:
            ends = times_in(block, "end_time", self._source.time_unit)
            values.refuse(block, ends < starts, "end_time", block.columns["end_time"], "after the start")
            return starts, ends - starts
        self._step = self._step or _regular_step(starts)
        if not self._step:
            cause = "it stands for several requests, and does not say when its period ends"
            fix = (
                "Add a column named end_time, or pass --ignore-trace-delays and a --request-rate. "
                "If each row is one request, pass --input-columns requests=."
            )
            raise block.error(int(counts.argmax()), cause, fix)
        return starts, np.full(len(block), self._step)

    def _remark(self, is_timed: bool) -> str:
        period = f"the {self._step / SECOND:,.10g} s between the rows" if self._step else "its period"
        spread = f", evenly spread over {period}" if is_timed else ""
        if not self._are_sums:
            how = f"{spread}, so the real traffic's bursts are missing" if is_timed else ", mixed with the others"
            return f"The rows are lengths with a count. Each is sent that many times{how}."
        return (
            f"The rows are totals. Each is sent as that many requests of its mean lengths{spread}, "
            "so the real traffic's bursts and long prompts are missing."
        )

    def requests(self, block: Block, has_periods: bool) -> Iterator[Block]:
        """Each row becomes as many requests as it counts. `has_periods`: the file has times or days, used or not."""
        counts = values.counts(block, "requests", MAX_ROWS)
        inputs, outputs = (values.counts(block, side, ANY_TOTAL) for side in ("input_length", "output_length"))
        if (uncounted := (counts < 0) & (inputs > 0)).any():
            cause = "it is a total over a period, and does not say of how many requests"
            fix = "Export single requests, or add a column named requests."
            raise block.error(int(uncounted.argmax()), cause, fix)
        counts = counts.clip(0)
        if counts.sum() > MAX_ROWS:
            raise UsageError(f"{block.source} sums over {MAX_ROWS:,} requests.", "Export a shorter period.")
        if not counts.any():
            return
        if self._are_sums is None:
            self._are_sums = self._holds_sums(block, counts, inputs, has_periods)
        periods = self._periods(block, counts) if "timestamp" in block.columns else None
        self._account.remarks.append(self._remark(bool(periods)))
        owners = np.repeat(np.arange(len(block)), counts)
        places = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        if not periods and not self._are_sums:  # so that a part of the run has the lengths of the whole
            self._account.is_a_mix = True
            order = np.argsort((places + 0.5) / counts[owners], kind="stable")
            owners = owners[order]
            places = places[order]
        for start in range(0, len(owners), tables.BLOCK_ROWS):
            rows = owners[start : start + tables.BLOCK_ROWS]
            numbers = places[start : start + tables.BLOCK_ROWS]
            columns: dict[str, Sequence[Any]] = {}
            for side, tokens in (("input_length", inputs), ("output_length", outputs)):
                sharers = counts[rows] if self._is_a_sum(block, side) else np.ones_like(rows)
                columns[side] = _share(tokens[rows], sharers, numbers)
            if periods:
                times_ns = periods[0][rows] + periods[1][rows] // counts[rows] * numbers
                columns["timestamp"] = np.datetime_as_string(times_ns.view("datetime64[ns]")).tolist()
            yield Block(block.source, block.kind, [block.lines[row] for row in rows], columns)
