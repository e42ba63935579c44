"""Tables and a chart of figures, and their places in docs/."""

import argparse
import html
import math
import re
import statistics
from pathlib import Path

from eqsat.targets.profile import host_name

DOCS = Path(__file__).parents[1] / "docs"
COLOURS = {"eqsat": "#1769c2", "ONNX Runtime": "#777", "OpenVINO": "#e08a00"}


def arguments(description, flags=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="MODEL")
    parser.add_argument("--seconds", type=float, default=2, help="of each timing")
    parser.add_argument("--write", action="store_true", help="update docs/")
    for flag, text in (flags or {}).items():
        parser.add_argument(flag, action="store_true", help=text)
    return parser.parse_args()


def publish(args, section, *tables):
    print(text := "\n\n".join([f"On {host_name()}:", *tables]), flush=True)
    if args.write:
        page = DOCS / "benchmarks.md"
        block = re.compile(rf"(?<=<!-- {section} -->\n).*?(?=<!-- end -->)", re.DOTALL)
        page.write_text(block.sub(lambda _: f"{text}\n", page.read_text(), count=1))


def table(rows, head="Model"):
    columns = list(next(iter(rows.values())))
    mean = {
        c: statistics.geometric_mean(r[c] for r in rows.values())
        for c in columns
        if all(isinstance(r[c], float) for r in rows.values())
    }
    lines = [[head, *columns], ["---"] * (1 + len(columns))]
    has_mean = mean and len(rows) > 1
    for name, row in (rows | ({"geometric mean": mean} if has_mean else {})).items():
        cells = (row.get(column, "") for column in columns)
        lines.append(
            [name, *(f"{c:.2f}" if isinstance(c, float) else c for c in cells)]
        )
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(title, models):
    """Speed against error, side by side for each model. Each maker has (error, speed)s."""
    width, top, bottom = 170, 62, 232
    fastest = max(s for each in models.values() for xs in each.values() for _, s in xs)
    unit = (bottom - top) / math.ceil(fastest)
    parts = [f'<text x="10" y="17" font-size="13">{html.escape(title)}</text>']
    for i, (maker, colour) in enumerate(COLOURS.items()):
        parts.append(
            f'<circle cx="{40 + 110 * i}" cy="32" r="4" fill="{colour}"/>'
            f'<text x="{48 + 110 * i}" y="36">{maker}</text>'
        )
    right = 30 + width * len(models)
    for speed in range(math.ceil(fastest) + 1):
        y = bottom - speed * unit
        parts.append(
            f'<path d="M30 {y:.0f}H{right - 10}" stroke="#ddd"/>'
            f'<text x="26" y="{y + 4:.0f}" text-anchor="end">{speed}x</text>'
        )
    for i, (name, makers) in enumerate(models.items()):

        def x(error, left=44 + width * i):
            return left + 32 * math.log10(min(max(error, 1e-4), 1) / 1e-4)

        parts.append(
            f'<text x="{x(1e-2):.0f}" y="55" text-anchor="middle" font-weight="bold">'
            f"{html.escape(name)}</text>"
        )
        parts += (
            f'<text x="{x(e):.0f}" y="{bottom + 14}" text-anchor="middle">{label}</text>'
            for e, label in ((0, "f32"), (1e-3, "0.1%"), (1e-2, "1%"), (0.1, "10%"))
        )
        for maker, points in makers.items():
            places = [
                (round(x(e)), round(bottom - s * unit)) for e, s in sorted(points)
            ]
            line, colour = " ".join(f"{a},{b}" for a, b in places), COLOURS[maker]
            parts.append(f'<polyline points="{line}" fill="none" stroke="{colour}"/>')
            parts += (
                f'<circle cx="{a}" cy="{b}" r="4" fill="{colour}"/>' for a, b in places
            )
    size = f'width="{right}" height="{bottom + 22}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="11">'
        f'<rect {size} fill="#fff"/>\n' + "\n".join(parts) + "</svg>\n"
    )
