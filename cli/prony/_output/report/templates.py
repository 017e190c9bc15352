"""The report's templates, which lie beside this file. They escape every value."""

import shlex
from functools import cache
from typing import TYPE_CHECKING, Any

from prony_analysis.words.tables import known

if TYPE_CHECKING:
    from jinja2 import Environment

Section = dict[str, Any]


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader

    environment = Environment(loader=PackageLoader("prony._output.report", "."), autoescape=True)
    environment.filters |= {"number": known, "quoted": lambda path: shlex.quote(str(path))}
    return environment


def fill(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
