"""A log's `prompt_length` may count characters. The counts of tokens beside it show that."""

from collections.abc import Collection
from contextlib import suppress
from statistics import median

from prony_workload.datasets.account import Account, flag_for
from prony_workload.datasets.names import is_limit, plain_name
from prony_workload.datasets.tables import Block

FEWEST_A_TOKEN = 2.5
SAMPLE_ROWS = 100
SIDES = ("input_length", "output_length")


def _are_characters(block: Block, lengths: list[str], tokens: str) -> bool:
    """Whether the sum of these columns is usually several times that one."""
    ratios = []
    for cells in zip(*(block.columns[name][:SAMPLE_ROWS] for name in (tokens, *lengths)), strict=True):
        with suppress(ValueError, ZeroDivisionError):
            count, *parts = (float(str(cell).replace(",", "")) for cell in cells)
            ratios.append(sum(parts) / count)
    return bool(ratios) and median(ratios) >= FEWEST_A_TOKEN


def _has_no_unit(name: str) -> bool:
    return "len" in plain_name(name) and "tok" not in plain_name(name) and not is_limit(name)


def leave_out(block: Block, found: dict[str, list[str]], settled: Collection[str], account: Account) -> None:
    """Takes them from `found`, or refuses one that nothing can replace. The user has named the `settled` fields."""
    has_characters = False
    alone: dict[str, str] = {}
    for side in (side for side in SIDES if side not in settled):
        names = found.get(side, [])
        tokens = next((name for name in names if "tok" in plain_name(name) and not is_limit(name)), None)
        for name in list(filter(_has_no_unit, names)):
            if not tokens:
                alone.setdefault(side, name)
            elif _are_characters(block, [name], tokens):
                has_characters = True
                names.remove(name)
                account.remarks.append(f"{name} is not used: beside {tokens}, it seems to count characters.")
    exceeds_total = any(_are_characters(block, list(alone.values()), total) for total in block.named("total_tokens"))
    if alone and (has_characters or exceeds_total):
        side, name = alone.popitem()
        fix = f"Give a count of tokens in its place. If it is one, pass {flag_for(side, name)}."
        raise block.error(0, f"{name} seems to count characters, going by the counts of tokens beside it", fix)
