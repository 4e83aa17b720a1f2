"""The page itself: one file that holds its data, its styles and plotly.js."""

from collections.abc import Mapping
from importlib.resources import files
from string import Template
from typing import Any, TextIO

import msgspec
from plotly.offline import get_plotlyjs


def write_page(file: TextIO, data: Mapping[str, Any]) -> None:
    """Users' text enters only as JSON, which the page's scripts show as text."""

    def asset(name: str) -> str:
        return files(__package__).joinpath("assets", name).read_text(encoding="utf-8")

    page = Template(asset("page.html")).substitute(
        style=asset("page.css"),
        data=msgspec.json.encode(data).decode().replace("<", "\\u003c"),
        plotly=get_plotlyjs(),
        script=asset("plots.js") + asset("page.js"),
    )
    file.write(page)
