"""The templates of the files that are mostly fixed text."""

from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined

from streamgrid.rtl_templates.export.headers import one_line


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("streamgrid.rtl_templates.export"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["text"] = one_line
    environment.filters["cell"] = lambda text: one_line(text).replace("|", r"\|")
    environment.filters["thousands"] = "{:,}".format
    return environment


def rendered(template: str, **values: object) -> str:
    return _environment().get_template(f"{template}.j2").render(values)
