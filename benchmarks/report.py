"""Medians, spread and ratios, as Markdown and as a chart."""

import os
import platform
import statistics
from html import escape


def machine(broker):
    rabbitmq = ".".join(map(str, broker.version))
    return f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}, RabbitMQ {rabbitmq}"


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}" if value >= 0.01 else f"{value:.4f}"


def table(results):
    """The ratio is the first case's median over this one's."""
    lines = ["| measure | case | median | least to most | ratio |", "|---|---|--:|--:|--:|"]
    for measure, cases in results.items():
        first = statistics.median(cases.get("Perennial") or next(iter(cases.values())))
        for index, (case, values) in enumerate(sorted(cases.items(), key=lambda item: item[0] != "Perennial")):
            median = statistics.median(values)
            ratio = f"{first / median:.2f}" if index and median else ""
            lines.append(
                f"| {'' if index else measure} | {case} | {_number(median)} | {_number(min(values))} to {_number(max(values))} | {ratio} |"
            )
    return "\n".join(lines)


def _time(seconds):
    return f"{_number(seconds * 1e6)} µs" if seconds < 0.001 else f"{_number(seconds * 1e3)} ms"


def gap_table(results):
    """`results` has the `Times` of each breadth case. The case that is furthest from its limit comes first."""
    lines = ["| case | ours | limit | the limit is | gap | aim | met |", "|---|--:|--:|---|--:|--:|---|"]
    for case, times in sorted(results.items(), key=lambda item: -item[1].gap):
        met = "yes" if times.gap <= case.aim else "**no**"
        cells = [case.name, _time(times.ours), _time(times.limit), case.limit, f"{times.gap:.1f}", f"{case.aim:g}", met]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def fault_table(rows):
    names = list(next(iter(rows.values())))
    lines = [
        ["fault", *names],
        ["---"] * (len(names) + 1),
        *([fault, *cells.values()] for fault, cells in rows.items()),
    ]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def chart(results):
    """SVG, with a panel for each measure that has peers."""
    panels = {measure: cases for measure, cases in results.items() if "Celery" in " ".join(cases)}
    parts, tops = [], [10, 10]
    for measure, cases in panels.items():
        column = tops.index(min(tops))
        left, top, longest = 10 + 450 * column, tops[column], max(map(max, cases.values()))
        parts.append(f'<text x="{left}" y="{top + 12}" font-weight="bold">{escape(measure)}</text>')
        for row, (case, values) in enumerate(sorted(cases.items(), key=lambda item: item[0] != "Perennial"), 1):
            y, median = top + 16 * row + 4, statistics.median(values)
            least, middle, most = (left + 110 + 260 * value / longest for value in (min(values), median, max(values)))
            colour = "#2a7d46" if case == "Perennial" else "#aab"
            parts += [
                f'<text x="{left}" y="{y + 10}">{escape(case)}</text>',
                f'<path d="M{left + 110} {y}H{middle:.1f}v12H{left + 110}z" fill="{colour}"/>',
                f'<path d="M{least:.1f} {y + 6}H{most:.1f}" stroke="black"/>',
                f'<text x="{most + 4:.1f}" y="{y + 10}">{_number(median)}</text>',
            ]
        tops[column] += 16 * len(cases) + 34
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {max(tops)}" font-family="sans-serif" font-size="11">'
    return "\n".join([head, f'<rect width="900" height="{max(tops)}" fill="white"/>', *parts, "</svg>\n"])
