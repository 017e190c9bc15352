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


def _vendors_report(host: Host, scratch: Path, notes: list[str]) -> dict[str, bytes]:
    """`scratch` has the same path for the script, wherever its root is."""
    stem = f"prony-{secrets.token_hex(6)}.log"
    command = host.command(VENDOR_SCRIPT) or [""]
    inside = Path(command[1]) / "tmp" if command[0] == "chroot" and Path(command[1]) != host.root else scratch
    ran = host.run(
        VENDOR_SCRIPT,
        "--safe-mode",
        "--output-file",
        str((scratch if inside is scratch else Path("/tmp")) / stem),
        limit_s=VENDOR_LIMIT_S,
    )
    for path in inside.glob(f"{stem}*"):
        with suppress(OSError):
            data = path.read_bytes() if path.stat().st_size <= MAX_VENDOR_BYTES else b""
            path.unlink()
            if data:
                return {VENDOR_FILE: data}
    notes.append(f"{VENDOR_FILE}: {ran.gist}")
    return {}


def bug_report(host: Host, scratch: Path) -> bytes:
    """What fails is listed in its README, and the rest goes on. The vendor's own report is not masked."""
    files = dict[str, bytes]()
    notes = list[str]()
    for name, words in COMMANDS.items():
        if (ran := host.run(*words)).status != NOT_FOUND:
            files[name] = mask(ran.output).encode()
        notes += [f"{name}: {mask(ran.gist)}"] * bool(ran.status)
    try:
        with closing(KernelLog(host.kernel_log)) as log:
            lines = [record.line for record in log.read()]
        parser = KernelParser()
        files["kernel.log"] = mask("\n".join(lines)).encode()
        files["xid.log"] = "\n".join(line for line in lines if re.search(r"NVRM|SXid|amdgpu", line)).encode()
        files["kernel-events.json"] = pretty_json([*filter(None, map(parser.parse, lines))])
    except OSError as error:
        notes.append(f"kernel.log: {error.strerror}; it needs root.")
    files |= _vendors_report(host, scratch, notes)
    readme = [f"GPU bug report of {host.name}, {time.strftime('%F %T UTC', time.gmtime())}", "", "Collected:", *files]
    files = {"README.txt": "\n".join([*readme, "", "Not collected:", *(notes or ["nothing"]), ""]).encode(), **files}
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w:gz") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(f"bug-report/{name}")
            member.size = len(data)
            member.mtime = int(time.time())
            archive.addfile(member, io.BytesIO(data))
    return packed.getvalue()
