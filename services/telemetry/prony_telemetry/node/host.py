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
GPU_CLASSES = ("0x03", "0x12")  # PCI display controllers and accelerators
NOT_FOUND = 127
TIMED_OUT = 124


class CommandResult(NamedTuple):
    exit_code: int
    output: str

    @property
    def summary(self) -> str:
        return " ".join(self.output.split())[:300] or f"exit code {self.exit_code}"


class Host(NamedTuple):
    name: str
    root: Path = Path("/")
    kernel_log: Path = KMSG

    def read(self, path: str | Path) -> str:
        """Empty if it cannot be read."""
        with suppress(OSError):
            return (self.root / path).read_text(errors="replace").strip()
        return ""

    def has_on_path(self, program: str) -> bool:
        if self.root == Path("/"):
            return bool(shutil.which(program))
        return any(os.path.lexists(self.root / folder / program) for folder in PROGRAM_FOLDERS)

    def command(self, program: str, *arguments: str) -> list[str] | None:
        """The command line that runs the program, through chroot if only the host has it. None if it is missing."""
        if found := shutil.which(program):
            return [found, *arguments]
        for root in (self.root, self.root / DRIVER_ROOT):
            chroot = [] if root == Path("/") else ["chroot", str(root)]
            for folder in PROGRAM_FOLDERS:
                if os.path.lexists(root / folder / program):
                    return [*chroot, f"/{folder}/{program}", *arguments]
        return None

    def run(self, *words: str, limit_s: float = 30) -> CommandResult:
        """A faulty GPU can hang a vendor's tool even after a kill, so this does not wait for it to exit."""
        command = self.command(*words)
        if not command:
            return CommandResult(NOT_FOUND, f"{words[0]} is not installed.")
        try:
            pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            process = subprocess.Popen(command, env=os.environ | {"LC_ALL": "C"}, **pipes)  # type: ignore[call-overload]
            output = process.communicate(timeout=limit_s)[0]
        except OSError as error:
            return CommandResult(NOT_FOUND, f"{words[0]} cannot be run: {error.strerror}.")
        except subprocess.TimeoutExpired:
            process.kill()
            return CommandResult(TIMED_OUT, f"{words[0]} did not end in {limit_s:g} s.")
        return CommandResult(process.returncode, output.decode(errors="replace"))

    def pci_devices(self) -> list[Path]:
        return sorted((self.root / "sys/bus/pci/devices").glob("*"))

    def gpu_vendor_of(self, device: Path) -> str | None:
        if self.read(device / "class")[:4] not in GPU_CLASSES:
            return None
        return VENDORS.get(self.read(device / "vendor"))
