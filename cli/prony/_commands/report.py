"""`prony report`."""

from pathlib import Path

from prony._arguments import Parser
from prony._efficiency_flags import add_efficiency_flags, overrides_of
from prony._output.report import render
from prony_common.errors import PronyError, UsageError
from prony_common.files import JOINT_REPORT_FILE, REPORT_FILE, write_atomically


def main(arguments: list[str]) -> int:
    parser = Parser(
        "report", "RUN [RUN ...]", "Puts runs, sweeps, searches and kernel profiles into one offline HTML file."
    )
    parser.add_argument(
        "runs", metavar="RUN", type=Path, nargs="+", help="A folder. Further ones are compared with the first."
    )
    parser.add_argument(
        "-o",
        "--output",
        "--out",
        metavar="FILE",
        type=Path,
        help="Default: report.html in the folder, or for several, comparison.html in the last.",
    )
    add_efficiency_flags(parser)
    options = parser.read(arguments)
    page = render(options.runs, overrides_of(options))
    last = options.runs[-1]
    path = options.output or (last if last.is_dir() else last.parent)
    path = path / (JOINT_REPORT_FILE if options.runs[1:] else REPORT_FILE) if path.is_dir() else path
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{path} is not the name of an HTML file.", "Give -o a name such as report.html.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, page.encode(errors="replace"))
    except OSError as error:
        raise PronyError(f"Cannot write {path}: {error.strerror}.", "Choose another file with -o.") from None
    print(path)
    return 0
