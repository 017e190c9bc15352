"""The report's section for each kernel profile."""

from collections.abc import Iterator

from prony._output.kernels import class_rows, rank_rows
from prony._output.ncu import class_change_rows, comparison_rows, kernel_rows, kernels_not_shown
from prony._output.report.given import Given
from prony._output.report.templates import Section, fill
from prony_analysis import charts
from prony_analysis.words.kernels import about_profile, answer_of, profile_facts, trace_facts
from prony_common.profiles import Profile
from prony_profiler.compare import compare_profiles

MOST_KERNELS = 20


def _profiles(profiles: dict[str, Profile]) -> Iterator[Section]:
    first = next(iter(profiles), "")
    for name, profile in profiles.items():
        section: Section = {
            "name": name,
            "about": about_profile(profile),
            "answer": answer_of(profile),
            "profile": profile,
            "rows": kernel_rows(profile, MOST_KERNELS),
        }
        if trace := profile.trace:
            section |= {
                "classes": class_rows(trace),
                "ranks": rank_rows(trace) if trace.ranks[1:] else [],
                "facts": list(trace_facts(trace, MOST_KERNELS)),
            }
        else:
            section["facts"] = list(profile_facts(profile, MOST_KERNELS))
        if name != first:
            changes = compare_profiles(profiles[first], profile)
            section |= {
                "base": first,
                "changes": changes,
                "changed_classes": class_change_rows(changes) if changes.classes else [],
                "changed_rows": comparison_rows(changes, MOST_KERNELS),
                "changes_not_shown": kernels_not_shown(changes, MOST_KERNELS),
            }
        yield section | {"charts": charts.kernel_charts(profile, MOST_KERNELS) if profile.kernels else []}


def html(given: Given) -> str:
    return fill("profiles.html", profiles=list(_profiles(given.profiles)))
