"""The pages' modules as one script: a report cannot import any, and fifty requests would slow the dashboard's start.

Each module becomes a function that returns its exports, and the functions run in the order of their imports. Only
named imports and exports are supported, and no cycles.
"""

import posixpath
import re
from importlib.resources import files

IMPORT = re.compile(r'^import (\{[\w\s,]+\}) from "([^"]+)";$', re.MULTILINE)
EXPORT = re.compile(r"^export ((?:const|(?:async )?function|class) (\w+))", re.MULTILINE)


def _read(name: str) -> str:
    return files("prony_results.dashboard").joinpath(f"web/{name}").read_text("utf-8")


def _add_module(name: str, wrapped: dict[str, str]) -> None:
    """Adds the modules that it imports first."""

    def link(statement: re.Match[str]) -> str:
        imported = posixpath.normpath(posixpath.join(posixpath.dirname(name), statement[2]))
        if imported not in wrapped:
            _add_module(imported, wrapped)
        return f'const {statement[1]} = modules["{imported}"];'

    source = IMPORT.sub(link, _read(name))
    exports = ", ".join(statement[2] for statement in EXPORT.finditer(source))
    body = EXPORT.sub(r"\1", source)
    wrapped[name] = f'modules["{name}"] = (() => {{\n{body}return {{ {exports} }};\n}})();'


def _joined(*names: str) -> str:
    """JavaScript that defines `modules`, which has each module's exports by its name."""
    wrapped: dict[str, str] = {}
    for name in names:
        _add_module(name, wrapped)
    return "\n".join(['"use strict";', "const modules = {};", *wrapped.values()])


def dashboard_script() -> str:
    return _joined("app.js") + "\nexport { modules };"


def chart_script(*more_modules: str) -> str:
    return _joined("chart.js", *more_modules) + '\nconst { chart } = modules["chart.js"];'


def chart_style() -> str:
    return _read("chart.css") + _read("curves.css")
