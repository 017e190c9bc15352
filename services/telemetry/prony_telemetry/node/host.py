"""A host's files and programs, from the host itself or from a pod that has its root mounted."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from prony_telemetry.node.kmsg import KMSG

PROGRAM_FOLDERS = (
    "usr/local/sbin",
    "usr/local/bin",
    "usr/sbin",
    "usr/bin",
    "sbin",
    "bin",
    "usr/local/cuda/bin",
    "opt/rocm/bin",
)
DRIVER_ROOT = "run/nvidia/driver"  # the GPU operator's driver container
VENDORS = {"0x10de": "nvidia", "0x1002": "amd"}
NOT_FOUND = 127
TIMED_OUT = 124


class Ran(NamedTuple):
    status: int
    output: str

    @property
    def gist(self) -> str:
        return " ".join(self.output.split())[:300] or f"status {self.status}"


class Host(NamedTuple):
    name: str
    root: Path = Path("/")
    kernel_log: Path = KMSG

    def read(self, path: str | Path) -> str:
        """Empty if it cannot be read."""
        with suppress(OSError):
            return (self.root / path).read_text(errors="replace").strip()
        return ""

    def on_its_path(self, program: str) -> bool:
        if self.root == Path("/"):
            return bool(shutil.which(program))
        return any(os.path.lexists(self.root / folder / program) for folder in PROGRAM_FOLDERS)

    def command(self, *words: str) -> list[str] | None:
        if found := shutil.which(words[0]):
            return [found, *words[1:]]
        for root in (self.root, self.root / DRIVER_ROOT):
            for path in (f"{folder}/{words[0]}" for folder in PROGRAM_FOLDERS):
                if os.path.lexists(root / path):
                    return [*(["chroot", str(root)] if root != Path("/") else []), f"/{path}", *words[1:]]
        return None

    def run(self, *words: str, limit_s: float = 30) -> Ran:
        """A sick GPU can hang any of the vendor's tools, past even a kill, so nothing waits for their end."""
        if not (command := self.command(*words)):
            return Ran(NOT_FOUND, f"{words[0]} is not installed.")
        try:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            process = subprocess.Popen(command, env=os.environ | {"LC_ALL": "C"}, **pipes)  # type: ignore[call-overload]
            output = process.communicate(timeout=limit_s)[0]
        except OSError as error:
            return Ran(NOT_FOUND, f"{words[0]} cannot be run: {error.strerror}.")
        except subprocess.TimeoutExpired:
            process.kill()
            return Ran(TIMED_OUT, f"{words[0]} did not end in {limit_s:g} s.")
        return Ran(process.returncode, output.decode(errors="replace"))

    def pci_devices(self) -> list[Path]:
        return sorted((self.root / "sys/bus/pci/devices").glob("*"))

    def gpu_vendor_of(self, device: Path) -> str | None:
        return (
            VENDORS.get(self.read(device / "vendor")) if self.read(device / "class")[:4] in ("0x03", "0x12") else None
        )
