"""Printing a benchmark's table, and writing it into the docs. It needs nothing but Python."""

import re
from pathlib import Path
from typing import Any

PAGE = Path(__file__).parents[1] / "docs/benchmarks.md"


def publish(name: str, header: list[str], rows: list[list[Any]], caption: str = "") -> None:
    """Prints a table, and puts it between the page's marks of that name, if it has any."""
    table = "".join(f"| {' | '.join(map(str, row))} |\n" for row in [header, ["---"] * len(header), *rows])
    table += f"\n*{caption}*\n" if caption else ""
    print(table, flush=True)
    marks = re.compile(rf"(<!-- {name} -->\n).*?(?=<!-- end -->)", re.S)
    if name and PAGE.exists():
        PAGE.write_text(marks.sub(lambda match: match[1] + table, PAGE.read_text()))
