"""What planning may read of the machine that it runs on."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from prony_common.errors import NotOffered


@dataclass(frozen=True)
class Host:
    """A user's own config may read everything. A submitted one gets a host with only what the service offers."""

    environment: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    folders: tuple[Path, ...] | None = None
    """The only folders whose files may be read. None allows every file."""
    hub: bool = True
    """Whether the Hugging Face hub may be used, with this machine's token and cache."""

    @property
    def restricted(self) -> bool:
        return self.folders is not None

    def may_read(self, path: Path) -> bool:
        if self.folders is None:
            return True
        if "\0" in str(path):
            return False
        real = Path(os.path.realpath(path))
        return any(real.is_relative_to(folder.resolve()) for folder in self.folders)

    def find(self, name: str) -> Path | None:
        """An offered file or folder that exists. A relative name is looked for in each offered folder."""
        candidates = (folder / name for folder in self.folders or ())
        return next((path for path in candidates if self.may_read(path) and os.path.exists(path)), None)  # noqa: PTH110

    def file(self, name: str, setting: str) -> Path:
        if not self.restricted:
            return Path(name)
        if path := self.find(name):
            return path
        # The same answer whether it exists or not, so that nobody can explore the host.
        raise NotOffered(
            f"{setting}: {name[:200]} is not among the files that this service offers.",
            "Name a file in a folder that the scheduler was given with --offer-dir.",
        )

    def check_hub(self, setting: str) -> None:
        if not self.hub:
            raise NotOffered(
                f"{setting} names no offered file, and this service does not offer the Hugging Face hub.",
                "Start the scheduler with --offer-dir or --offer-hub.",
            )
