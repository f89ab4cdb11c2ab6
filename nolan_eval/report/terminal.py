"""The results on a terminal."""

from nolan_client.terminal import printable
from nolan_eval.report.tables import Table, heading, tables
from nolan_eval.results import Results


def _aligned(table: Table) -> str:
    rows = [[" ".join(cell.split()) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    specs = [f"{'<' if index < table.labels else '>'}{width}" for index, width in enumerate(widths)]
    return "\n".join([table.title, *("  " + "  ".join(map(format, row, specs)) for row in rows)])


def render(results: Results) -> str:
    advice = [
        f"For {each.decoding} decoding: {f'serve with {each.flags}. ' if each.flags else ''}{each.reason}"
        for each in results.recommendations
    ]
    return printable("\n\n".join([heading(results), *map(_aligned, tables(results)), "\n".join(advice)]).strip())
