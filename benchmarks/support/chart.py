"""A bar chart as SVG: each bar is a median, and its whisker the range."""

import statistics
from html import escape

LEFT, WIDTH, ROW, TOP = 270, 400, 30, 44


def bar_chart(title: str, rows: dict[str, list[float]]) -> str:
    scale, bottom = WIDTH / max(map(max, rows.values())), TOP + ROW * len(rows)
    shapes = [f'<text x="16" y="26" font-weight="600">{escape(title)}</text>']
    for index, (label, values) in enumerate(rows.items()):
        y, median = TOP + ROW * index, statistics.median(values)
        low, high = LEFT + min(values) * scale, LEFT + max(values) * scale
        shapes += [
            f'<text x="{LEFT - 10}" y="{y + 16}" text-anchor="end">{escape(label)}</text>',
            f'<rect x="{LEFT}" y="{y}" width="{median * scale:.0f}" height="22" rx="3" fill="#5b9bd5"/>',
            f'<path d="M{low:.0f} {y + 11}H{high:.0f}" stroke="#222" stroke-width="2"/>',
            f'<text x="{high + 8:.0f}" y="{y + 16}">{median:.1f}x</text>',
        ]
    shapes.append(f'<path d="M{LEFT + scale:.0f} {TOP - 4}V{bottom}" stroke="#222" stroke-dasharray="3"/>')
    size = f'width="{LEFT + WIDTH + 60}" height="{bottom + 10}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="14" fill="#222">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *shapes, "</svg>\n"])
