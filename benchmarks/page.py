"""Tables and a chart of figures, and their places in docs/."""

import html
import re
import statistics
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = ["#1769c2", "#9db8d6"]


def write(section, text):
    page = DOCS / "benchmarks.md"
    block = re.compile(rf"(?<=<!-- {section} -->\n).*?(?=<!-- end -->)", re.DOTALL)
    page.write_text(block.sub(lambda _: f"{text}\n", page.read_text(), count=1))


def table(rows):
    columns = list(next(iter(rows.values())))
    mean = {
        c: statistics.geometric_mean(r[c] for r in rows.values())
        for c in columns
        if all(isinstance(r[c], float) for r in rows.values())
    }
    lines = [["Model", *columns], ["---"] * (1 + len(columns))]
    for name, row in (rows | {"geometric mean": mean}).items():
        cells = (row.get(column, "") for column in columns)
        lines.append(
            [name, *(f"{c:.2f}" if isinstance(c, float) else c for c in cells)]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(title, rows, columns):
    """A bar for each of these columns in each row. The dashed line marks 1."""
    unit = 400 / max(1, *(row[c] for row in rows.values() for c in columns))
    step = 13 * len(columns) + 8
    height = step * len(rows) + 56
    parts = [f'<text x="10" y="17" font-size="13">{html.escape(title)}</text>']
    for j, (column, colour) in enumerate(zip(columns, COLOURS, strict=False)):
        parts.append(
            f'<rect x="{120 + 170 * j}" y="27" width="12" height="12" fill="{colour}"/>'
            f'<text x="{136 + 170 * j}" y="37">{html.escape(column)}</text>'
        )
        for i, row in enumerate(rows.values()):
            y, width = 50 + step * i + 13 * j, row[column] * unit
            parts.append(
                f'<rect x="120" y="{y}" width="{width:.0f}" height="12" fill="{colour}"/>'
                f'<text x="{124 + max(width, unit):.0f}" y="{y + 10}">{row[column]:.2f}x</text>'
            )
    parts += (
        f'<text x="114" y="{66 + step * i}" text-anchor="end">{html.escape(name)}</text>'
        for i, name in enumerate(rows)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="570" height="{height}" font-family="sans-serif" font-size="11">'
        f'<rect width="570" height="{height}" fill="#fff"/>\n'
        + "\n".join(parts)
        + f'<path d="M{120 + unit:.0f} 46V{height - 6}" stroke="#e08a00" stroke-dasharray="3"/></svg>\n'
    )
