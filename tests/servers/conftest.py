"""Prints the tables of docs/explain.md."""

from collections import Counter, defaultdict


def recorded(reporter, name):
    reports = [*reporter.stats.get("passed", []), *reporter.stats.get("failed", [])]
    return [value for report in reports for key, value in report.user_properties if key == name]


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
    lines = ["| Cause | Servers | Right, tuned | Right, unseen | Other findings |", "|---|---|--:|--:|---|"]
    lines += cause_rows(recorded(terminalreporter, "case"))
    lines += ["", "| Cause | Advice | Figure | Before | After |", "|---|---|---|--:|--:|"]
    for cause, advice, figure, old, new in sorted(recorded(terminalreporter, "remedy")):
        lines.append(f"| {cause} | {advice} | {figure.removesuffix('+')} | {old:,.1f} | {new:,.1f} |")
    for part, prony_ms, server_ms in recorded(terminalreporter, "part"):
        lines.append(f"{part}: {prony_ms:,.1f} ms in the breakdown, {server_ms:,.1f} ms by vLLM")
    terminalreporter.write_line("\n".join(lines))
