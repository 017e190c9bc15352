"""The profiling Job's last container: it reads what ncu left, logs it, and publishes the summary."""

import asyncio
import subprocess
import sys
from pathlib import Path

import msgspec

from prony_common.files import text_lines
from prony_common.profiles import Profile
from prony_kube import names
from prony_kube.api import Api, ApiError
from prony_kube.experiments import SUMMARY_KEY
from prony_profiler.kube.render import INSTALLED, OUTPUT, STATUS_FILE
from prony_profiler.ncu import LOG, conclude_run

MAX_SUMMARY_BYTES = 256 << 10
TRIES = 30
# The kubelet keeps 10 MiB of a log, and the start must not be rotated away.
OUTPUT_BYTES = RAW_BYTES = 3 << 20


class _Excerpt:
    def __init__(self, title: str, room: int) -> None:
        print(f"--- {title}")
        self._room = room

    def __call__(self, line: str) -> None:
        if self._room > 0:
            self._room -= len(line)
            print(line.rstrip("\n") + "\n[the rest is left out]" * (self._room <= 0))


def summary_of(profile: Profile) -> str:
    """The shortest kernels go first. The workload's own figures are of all of them."""
    while len(data := msgspec.json.encode(profile)) > MAX_SUMMARY_BYTES and profile.kernels:
        profile = msgspec.structs.replace(profile, kernels=profile.kernels[: len(profile.kernels) * 3 // 4])
    return data.decode()


async def _publish(name: str, data: dict[str, str]) -> None:
    """Its Role may not have taken effect yet."""
    async with Api() as api:
        for tries_left in reversed(range(TRIES)):
            try:
                await api.call("PATCH", names.CONFIG_MAP.path(api.namespace, name), {"data": data})
                return
            except ApiError:
                if not tries_left:
                    raise
                await asyncio.sleep(1)


def main(config_map: str, revision: str) -> int:
    ncu = f"{INSTALLED}/ncu"
    folder = Path(OUTPUT)
    if any(path.is_symlink() for path in folder.iterdir()):  # which could point at this container's token
        sys.exit(f"The workload left a link in {OUTPUT}.")
    print("--- ncu --version", flush=True)
    subprocess.run([ncu, "--version"], check=False)
    show = _Excerpt("the program's output, under ncu", OUTPUT_BYTES)
    with (folder / LOG).open("rb") as log:
        for line in text_lines(log):
            show(line)
    said = (folder / STATUS_FILE).read_text().strip() if (folder / STATUS_FILE).exists() else ""
    profile = conclude_run(ncu, folder, int(said) if said.isdecimal() else 137, [], _Excerpt("raw metrics", RAW_BYTES))
    asyncio.run(_publish(config_map, {SUMMARY_KEY: summary_of(profile), "revision": revision}))
    for problem in profile.problems:
        print(f"Error: {problem.message} {problem.fix}")
    print(f"--- {profile.bound_type}: {profile.reason}")
    return int(not profile.complete)
