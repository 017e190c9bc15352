"""`prony kernels`."""

from pathlib import Path

from prony._arguments import Parser, positive
from prony._commands.ncu import TOP, add_save_flag, save_profile
from prony._output import terminal
from prony._output.kernels import print_trace
from prony_common.errors import UsageError
from prony_common.files import file_names, kernel_profile_name
from prony_common.kernel_traces import Trace
from prony_common.profiles import PROFILE_FILE
from prony_profiler.ncu import read_profile
from prony_profiler.traces.recording import is_trace
from prony_profiler.traces.reduce import profile_of, read_traces, trace_files


def _saved(path: Path) -> Trace | None:
    """From a profile, its folder, or the folder of a run that has one."""
    if path.is_dir() and trace_files(path):
        return None
    for candidate in (path, path / PROFILE_FILE, path / kernel_profile_name(file_names())):
        if candidate.name == PROFILE_FILE and candidate.is_file() and not is_trace(candidate):
            if trace := read_profile(candidate).trace:
                return trace
            raise UsageError(f"{candidate} is from Nsight Compute, not from a trace.", "Read it with prony ncu import.")
    return None


def main(arguments: list[str]) -> int:
    parser = Parser("kernels", "FILE ...", "Says where the GPU's time goes, from vLLM's or SGLang's PyTorch traces.")
    add = parser.add_argument
    add("files", metavar="FILE", type=Path, nargs="+", help="A trace, gzipped or not; a folder of them; or a profile.")
    add("-o", "--output", choices=("table", "json"), help="Output format. Default: table.")
    add("--top", metavar="N", type=positive, default=TOP, help=f"Number of kernels in the table. Default: {TOP}.")
    add_save_flag(parser)
    options = parser.read(arguments)
    first, *others = options.files
    trace = (None if others else _saved(first)) or read_traces(options.files)
    if options.output == "json":
        terminal.print_json(trace)
    else:
        print_trace(f"{first} and {len(others)} more" if others else str(first), trace, options.top)
    if options.artifact_dir:
        save_profile(profile_of(trace), options.artifact_dir)
    return 0
