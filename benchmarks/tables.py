"""Printing a benchmark's table, and writing it into the docs. It needs nothing but Python."""

import re
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parents[1] / "docs"


def publish(name: str, header: list[str], rows: list[list[Any]], except_on: str = "") -> None:
    """Prints a table, and puts it between the docs' marks of that name."""
    table = "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows])
    print(table, flush=True)
    marks = re.compile(rf"(<!-- {name} -->\n).*?(?=<!-- end -->)", re.S)
    for page in set(DOCS.glob("*.md")) - {DOCS / except_on}:
        text, count = marks.subn(lambda match: match[1] + table, page.read_text())
        if count:
            page.write_text(text)
