"""How the words of a search find jobs."""

import re

from prony_analysis.settings import LOADS
from prony_results.dashboard.jobs import Job

MOST_WORDS = 10
SHORTEST_ID = 4
LONGEST_WHOLE_NUMBER = 3
NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
LOAD = rf"(?:request[ _-]?)?({'|'.join(LOADS)})[ _=:-]*([0-9]+(?:\.[0-9]+)?)"
LOAD_IN_TEXT = re.compile(LOAD)
LOAD_IN_SEARCH = re.compile(rf"(?<!\S){LOAD},?(?!\S)")


def text_of(job: Job) -> str:
    return " ".join([job.namespace, job.name, job.model, job.endpoint, job.load]).casefold()


def terms_of(job: Job) -> str:
    """What is only found whole: each number, and each load as in `concurrency=4`."""
    text = "\n".join([job.namespace, job.name, job.model]).casefold()
    numbers = [found[0] for found in NUMBER.finditer(f"{text} {job.load}")]
    loads = LOAD_IN_TEXT.findall(f"{text}\n{job.load}")
    return " ".join(["", *numbers, *(f"{name}={value}" for name, value in loads), ""])


def _condition(word: str, key: str) -> str:
    if len(word) <= LONGEST_WHOLE_NUMBER and NUMBER.fullmatch(word):
        return f"instr(terms, ' ' || :{key} || ' ')"
    if len(word) >= SHORTEST_ID:
        return f"(instr(text, :{key}) OR instr(id, :{key}))"
    return f"instr(text, :{key})"


def searching(asked: str) -> tuple[list[str], dict[str, str]]:
    """Conditions on the index's jobs, and their values. "concurrency 4" is one word, and "4" does not find 64."""
    asked = asked.casefold()
    conditions = []
    given = {}
    for number, (name, value) in enumerate(LOAD_IN_SEARCH.findall(asked)[:MOST_WORDS]):
        conditions.append(f"instr(terms, :load{number})")
        given[f"load{number}"] = f" {name}={value} "
    for number, word in enumerate(LOAD_IN_SEARCH.sub("", asked).split()[:MOST_WORDS]):
        conditions.append(_condition(word, f"word{number}"))
        given[f"word{number}"] = word
    return conditions, given
