"""The report's templates, which lie beside this file. They escape every value."""

from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jinja2 import Environment

Section = dict[str, Any]


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader

    return Environment(loader=PackageLoader("prony._output.report", "."), autoescape=True)


def fill(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(values)
