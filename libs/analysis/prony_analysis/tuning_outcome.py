"""The one place that decides how a tuning ended, and says it in words."""

from collections.abc import Iterator

from prony_analysis.outcomes import LOAD_AXES
from prony_analysis.targets import counted, number
from prony_analysis.tuning import Candidate, Tuning, best_of, in_rising_order, tied_with
from prony_analysis.tuning_steps import next_setting
from prony_common.checks import Check
from prony_common.outcomes import EXIT_CODES, Answer, Axis, Outcome, OutcomeStatus, ended_as

MOST_NAMED = 5


def capacity_words(setting: Candidate) -> str:
    """Empty if nothing is known."""
    if setting.status == "dropped" and setting.fails_at:
        return f"below {number(setting.fails_at)}"
    if setting.capacity and setting.fails_at:
        return f"{number(setting.capacity)} to {number(setting.fails_at)}"
    if setting.capacity:
        return f"at least {number(setting.capacity)}"
    return "none" if setting.status == "missed" else ""


def ranks_per_gpu(tuning: Tuning) -> bool:
    return len({each.gpus for each in tuning.settings}) > 1


def result_of(setting: Candidate, tuning: Tuning) -> str:
    if tuning.best and setting.folder == tuning.best.folder:
        return "best"
    return "tied" if setting.folder in tuning.tied else setting.status


def _named(settings: list[Candidate]) -> str:
    more = len(settings) - MOST_NAMED
    return "; ".join(each.label for each in settings[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def _best_sentence(best: Candidate, tied: list[Candidate], tuning: Tuning) -> str:
    load = number(best.capacity or 0)
    load = f"{load} req/s" if tuning.over == "rate" else f"a concurrency of {load}"
    holds = f"holds {load}, and not {number(best.fails_at)}" if best.fails_at else f"holds at least {load}"
    sentence = f"The best is {best.label}: it {holds}."
    if ranks_per_gpu(tuning):
        sentence = f"The best per GPU is {best.label}: it {holds}. That is {number(best.score)} for each GPU."
    if best.cost_per_million_output_tokens:
        sentence += f" A million output tokens cost {best.cost_per_million_output_tokens:.3g}."
    if tied:
        sentence += f" It cannot be told apart from {_named(tied)}."
    return sentence


def _edges(best: Candidate, tied: list[Candidate], tuning: Tuning) -> Iterator[str]:
    for name, values in tuning.varied.items():
        rising = in_rising_order(values)
        value = best.values[name]
        if not rising or len(rising) < 2 or any(each.values[name] != value for each in tied):
            continue
        if value == rising[-1]:
            yield f"{name}={value} is at the edge of the values tried. A higher one may be better."
        elif value == rising[0] and float(value) not in (0, 1):
            yield f"{name}={value} is at the edge of the values tried. A lower one may be better."


def _warnings(best: Candidate | None, tied: list[Candidate], tuning: Tuning) -> Iterator[str]:
    if best:
        yield from _edges(best, tied, tuning)
    if best and not best.fails_at:
        yield f"The limit of {best.label} was not found: {best.reason}."
    if best and not best.confirmed:
        yield f"The capacity of {best.label} was not confirmed by a repeat."
    for warning in dict.fromkeys(each.warning for each in tuning.settings if each.warning):
        yield f"{_named([each for each in tuning.settings if each.warning == warning])}: {warning}"


def _without_best(failed: list[Candidate], tuning: Tuning) -> tuple[OutcomeStatus, str]:
    if len(failed) == len(tuning.settings):
        return "failed", f"No setting could be measured. With {failed[0].label}: {failed[0].reason}"
    return "missed", f"No setting {'that was measured ' if failed else ''}meets the targets."


def _tried(tuning: Tuning) -> str:
    tried = sum(each.status != "untried" for each in tuning.settings)
    return f"{tried:,} of {counted(len(tuning.settings), 'setting')} tried"


def while_running(tuning: Tuning) -> str:
    return tuning.sentence if tuning.finished else f"The tuning is running, with {_tried(tuning)}."


def conclude(tuning: Tuning, ending: Outcome | None = None) -> None:
    """`ending` is what ended it badly. That leaves the answer standing if nothing was left to try."""
    failed = [each for each in tuning.settings if each.status == "failed"]
    tuning.finished = next_setting(tuning) is None
    best = best_of(tuning.settings) if tuning.finished else None
    tied = tied_with(best, tuning) if best else []
    status: OutcomeStatus
    if not tuning.finished:
        status, sentence = "interrupted", f"The tuning did not finish, with {_tried(tuning)}."
    elif best:
        status, sentence = "passed", _best_sentence(best, tied, tuning)
    else:
        status, sentence = _without_best(failed, tuning)
    if failed and status != "failed":
        sentence += f" Not measured, because of a failure: {_named(failed)}."
    tuning.best = best
    tuning.tied = [each.folder for each in tied]
    tuning.sentence = sentence
    tuning.warnings = list(_warnings(best, tied, tuning))
    tuning.server_seconds = round(sum(each.server_seconds for each in tuning.settings), 1)
    answer = Answer(
        sentence,
        best.capacity if best else None,
        LOAD_AXES[tuning.over][1],
        [Axis(name, name, values=list(values)) for name, values in tuning.varied.items()],
        {each.folder: each.label for each in tuning.settings},
        [best.folder] if best else [],
    )
    outcome = Outcome(
        status=status,
        exit_code=EXIT_CODES[status],
        reason="" if status == "passed" else sentence,
        failed_share=best.failed_share if best else None,
        checks=[Check(f"{each.label} is measured", "warn", each.reason) for each in failed],
        targets=best.targets if best else [Check(text, "unknown", "no setting was chosen") for text in tuning.targets],
        answer=answer,
    )
    tuning.outcome = ended_as(outcome, ending) if ending else outcome
