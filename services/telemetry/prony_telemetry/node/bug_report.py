"""What a GPU vendor asks for about one host, as one archive."""

import io
import re
import secrets
import tarfile
import time
from contextlib import closing, suppress
from pathlib import Path

from prony_common.files import pretty_json
from prony_common.masking import mask
from prony_telemetry.node.host import NOT_FOUND, Host
from prony_telemetry.node.kernel import KernelParser
from prony_telemetry.node.kmsg import KernelLog

COMMANDS = {
    "nvidia-smi.txt": ("nvidia-smi",),
    "nvidia-smi-q.txt": ("nvidia-smi", "-q"),
    "nvidia-smi-topology.txt": ("nvidia-smi", "topo", "-m"),
    "nvidia-smi-nvlink.txt": ("nvidia-smi", "nvlink", "-s"),
    "amd-smi-static.txt": ("amd-smi", "static"),
    "amd-smi-metric.txt": ("amd-smi", "metric"),
    "amd-smi-bad-pages.txt": ("amd-smi", "bad-pages"),
    "lspci.txt": ("lspci", "-nn"),
    "uname.txt": ("uname", "-a"),
}
VENDOR_SCRIPT = "nvidia-bug-report.sh"
VENDOR_FILE = "nvidia-bug-report.log.gz"
VENDOR_LIMIT_S = 600
MAX_VENDOR_BYTES = 128 << 20


def _vendor_report(host: Host, scratch: Path, failures: list[str]) -> dict[str, bytes]:
    """`scratch` must have the same path here and on the host."""
    stem = f"prony-{secrets.token_hex(6)}.log"
    folder = scratch
    folder_for_script = scratch
    command = host.command(VENDOR_SCRIPT)
    if command and command[0] == "chroot" and Path(command[1]) != host.root:
        # The driver container cannot see `scratch`.
        folder = Path(command[1]) / "tmp"
        folder_for_script = Path("/tmp")
    arguments = ("--safe-mode", "--output-file", str(folder_for_script / stem))
    result = host.run(VENDOR_SCRIPT, *arguments, limit_s=VENDOR_LIMIT_S)
    for path in folder.glob(f"{stem}*"):
        with suppress(OSError):
            data = path.read_bytes() if path.stat().st_size <= MAX_VENDOR_BYTES else b""
            path.unlink()
            if data:
                return {VENDOR_FILE: data}
    failures.append(f"{VENDOR_FILE}: {result.summary}")
    return {}


def _kernel_files(host: Host) -> dict[str, bytes]:
    with closing(KernelLog(host.kernel_log)) as log:
        lines = [record.line for record in log.read()]
    return {
        "kernel.log": mask("\n".join(lines)).encode(),
        "xid.log": "\n".join(line for line in lines if re.search(r"NVRM|SXid|amdgpu", line)).encode(),
        "kernel-events.json": pretty_json([*filter(None, map(KernelParser().parse, lines))]),
    }


def _archive(files: dict[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"bug-report/{name}")
            member.size = len(data)
            member.mtime = int(time.time())
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def bug_report(host: Host, scratch: Path) -> bytes:
    """A step that fails is listed in the README, and the rest go on. The vendor's own report is not masked."""
    files = dict[str, bytes]()
    failures = list[str]()
    for name, command in COMMANDS.items():
        result = host.run(*command)
        if result.exit_code != NOT_FOUND:
            files[name] = mask(result.output).encode()
        if result.exit_code:
            failures.append(f"{name}: {mask(result.summary)}")
    try:
        files |= _kernel_files(host)
    except OSError as error:
        failures.append(f"kernel.log: {error.strerror}; it needs root.")
    files |= _vendor_report(host, scratch, failures)
    title = f"GPU bug report of {host.name}, {time.strftime('%F %T UTC', time.gmtime())}"
    readme = [title, "", "Collected:", *files, "", "Not collected:", *(failures or ["nothing"]), ""]
    return _archive({"README.txt": "\n".join(readme).encode(), **files})
