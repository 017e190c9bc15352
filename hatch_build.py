"""Compiles the worker's socket reader, if this machine can. Without it Prony reads in Python, with the same results."""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGE = Path("services/worker-group-manager/prony_worker")


class CompileReader(BuildHookInterface):
    def initialize(self, version, build_data):
        source = Path(self.root) / PACKAGE / "_reading.c"
        self._scratch = tempfile.TemporaryDirectory()
        # An editable install runs from the source folder. A wheel's build must leave that as it is.
        folder = source.parent if version == "editable" else Path(self._scratch.name)
        module = folder / ("_reading" + sysconfig.get_config_var("EXT_SUFFIX"))
        module.unlink(missing_ok=True)
        if sys.platform != "linux" or os.environ.get("PRONY_READER") == "python":
            return
        compiler = shlex.split(os.environ.get("CC") or "cc")
        command = [*compiler, "-O2", "-shared", "-fPIC", "-I", sysconfig.get_path("include"), source, "-o", module]
        try:
            subprocess.run(command, check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            self.app.display_warning(f"The compiled reader is left out, so a token costs more CPU: {error}")
            return
        if version != "editable":
            build_data.update(pure_python=False, infer_tag=True)
            build_data["force_include"][str(module)] = f"{PACKAGE.name}/{module.name}"

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()
