"""Prints the tables of docs/explain.md."""

from collections import Counter, defaultdict


def first_tries(reporter):
    """What each test recorded first under each name."""
    reports = [*reporter.stats.get("passed", []), *reporter.stats.get("failed", [])]
    return [dict(reversed(report.user_properties)) for report in reports]


def cause_rows(cases):
    by_cause = defaultdict(list)
    for group, cause, server, found in cases:
        by_cause[cause].append((group, server, found))
    for cause, runs in sorted(by_cause.items()):
        right = [] if cause == "healthy" else [cause]
        cells = []
        for wanted in ("tuned", "unseen"):
            own = [found[:1] == right for group, _, found in runs if group == wanted]
            cells.append(f"{sum(own)} of {len(own)}" if own else "")
        others = Counter(each for _, _, found in runs for each in found if each != cause)
        listed = ", ".join(f"{count} {each}" for each, count in others.items())
        yield f"| {cause} | {', '.join(sorted({server for _, server, _ in runs}))} | {' | '.join(cells)} | {listed} |"


def pytest_terminal_summary(terminalreporter):
    tries = first_tries(terminalreporter)
    lines = ["| Cause | Servers | Right, tuned | Right, unseen | Other findings |", "|---|---|--:|--:|---|"]
    lines += cause_rows([*each["case"], each.get("findings", ["no result"])] for each in tries if "case" in each)
    lines += ["", "| Cause | Advice | Figure | Before | After |", "|---|---|---|--:|--:|"]
    for cause, advice, figure, old, new in sorted(each["remedy"] for each in tries if "remedy" in each):
        lines.append(f"| {cause} | {advice} | {figure.removesuffix('+')} | {old:,.1f} | {new:,.1f} |")
    for each in tries:
        for part in each.keys() & {"queue", "prefill", "decode"}:
            lines.append(
                "{} {}: {:,.1f} ms in the breakdown, {:,.1f} ms by vLLM".format(each["case"], part, *each[part])
            )
    terminalreporter.write_line("\n".join(lines))
