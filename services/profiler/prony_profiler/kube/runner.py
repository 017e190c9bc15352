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
from prony_profiler.ncu import LOG, profile_of_run

MAX_SUMMARY_BYTES = 256 << 10
TRIES = 30
# The kubelet keeps 10 MiB of a log, and the start must not be rotated away.
EXCERPT_BYTES = 3 << 20


class _Excerpt:
    def __init__(self, title: str, max_bytes: int) -> None:
        print(f"--- {title}")
        self._bytes_left = max_bytes

    def __call__(self, line: str) -> None:
        if self._bytes_left > 0:
            self._bytes_left -= len(line)
            print(line.rstrip("\n"))
            if self._bytes_left <= 0:
                print("[the rest is left out]")


def summary_of(profile: Profile) -> str:
    """Drops the shortest kernels until it fits. The workload's own figures still count them all."""
    data = msgspec.json.encode(profile)
    while len(data) > MAX_SUMMARY_BYTES and profile.kernels:
        profile = msgspec.structs.replace(profile, kernels=profile.kernels[: len(profile.kernels) * 3 // 4])
        data = msgspec.json.encode(profile)
    return data.decode()


async def _publish(name: str, data: dict[str, str]) -> None:
    """Retries, since its Role may not have taken effect yet."""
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
    if any(path.is_symlink() for path in folder.iterdir()):  # a link could point at this container's token
        sys.exit(f"The workload left a link in {OUTPUT}.")
    print("--- ncu --version", flush=True)
    subprocess.run([ncu, "--version"], check=False)
    excerpt = _Excerpt("the program's output, under ncu", EXCERPT_BYTES)
    with (folder / LOG).open("rb") as log:
        for line in text_lines(log):
            excerpt(line)
    status = (folder / STATUS_FILE).read_text().strip() if (folder / STATUS_FILE).exists() else ""
    exit_code = int(status) if status.isdecimal() else 137  # it writes none if it is killed
    profile = profile_of_run(ncu, folder, exit_code, [], _Excerpt("raw metrics", EXCERPT_BYTES))
    asyncio.run(_publish(config_map, {SUMMARY_KEY: summary_of(profile), "revision": revision}))
    for problem in profile.problems:
        print(f"Error: {problem.message} {problem.fix}")
    print(f"--- {profile.bound_type}: {profile.reason}")
    return int(not profile.complete)
