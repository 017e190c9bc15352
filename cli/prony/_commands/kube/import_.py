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
    store = await Stored.reach(api, namespace, options.operator_namespace)
    await store.import_archive(name, archive)
    print(f"Imported as {name} in {namespace}. To see it: prony kube dashboard")


def import_command(arguments: list[str]) -> int:
    purpose = "Uploads a result folder from Prony or AIPerf to the platform, whose dashboard then shows it."
    parser = connection.cluster_parser("import", "DIR [FLAG ...]", purpose)
    parser.add_argument("folder", metavar="DIR", type=Path, help="The folder of a run or a sweep.")
    parser.add_argument("--name", type=connection.object_name, help="Name to store it under. Default: the folder's.")
    connection.add_operator_namespace_flag(parser)
    options = parser.read(arguments)
    folder = options.folder
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.", "Give a run's artifact folder.")
    find_runs(folder)
    name = options.name or re.sub(r"[^a-z0-9]+", "-", folder.resolve().name.lower())[:63].strip("-") or "imported"
    with tempfile.NamedTemporaryFile() as archive:
        with tarfile.open(archive.name, "w:gz", compresslevel=1) as tar:
            for file in result_files(folder):
                tar.add(folder / file.path, file.path)
        connection.in_cluster(options, lambda api: _send(api, options, name, Path(archive.name)))
    return 0
