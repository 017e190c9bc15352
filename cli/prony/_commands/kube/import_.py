"""`prony kube import`."""

import argparse
import re
import tarfile
import tempfile
from pathlib import Path

from prony._commands.kube import connection
from prony._commands.kube.download import Stored
from prony_analysis.runs import find_runs
from prony_common.errors import UsageError
from prony_kube.api import Api
from prony_kube.transfer import result_files


async def _send(api: Api, options: argparse.Namespace, name: str, archive: Path) -> None:
    namespace = options.namespace or api.namespace
    await (await Stored.reach(api, namespace, options.operator_namespace)).import_archive(name, archive)
    print(f"Imported as {name} in {namespace}. To see it: prony kube dashboard")


def import_command(arguments: list[str]) -> int:
    purpose = "Copies a result folder, AIPerf's or Prony's, to the platform, whose dashboard then shows it."
    parser = connection.cluster_parser("import", "DIR [FLAG ...]", purpose)
    parser.add_argument("folder", metavar="DIR", type=Path, help="a run's or a sweep's")
    parser.add_argument("--name", type=connection.object_name, help="default: the folder's")
    parser.add_argument(
        "--operator-namespace", metavar="NAME", type=connection.object_name, help="default: it is looked for"
    )
    options = parser.read(arguments)
    if not (folder := options.folder).is_dir():
        raise UsageError(f"{folder} is not a folder.", "Give a run's artifact folder.")
    find_runs(folder)
    name = options.name or re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower())[:63].strip("-") or "imported"
    with tempfile.NamedTemporaryFile() as archive:
        with tarfile.open(archive.name, "w:gz", compresslevel=1) as tar:
            for file in result_files(folder):
                tar.add(folder / file.path, file.path)
        connection.in_cluster(options, lambda api: _send(api, options, name, Path(archive.name)))
    return 0
