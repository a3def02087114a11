"""What a chaos run ends with: a table, and a picture of the runs and faults over time."""

import statistics
from collections import Counter

from tests.proof.history_stored_windows import LEASE

_HOST_COLOURS = {"a": "#1f77b4", "b": "#2ca02c", "c": "#9467bd", None: "#d62728"}
_WIDTH, _LEFT, _ROW = 1200, 130, 16


def _of(entries, what):
    return [entry for entry in entries if entry["what"] == what]


def _is_long(fault):
    return fault["ended"] - fault["t"] > LEASE


def print_table(findings, entries):
    faults, runs = Counter(fault["kind"] for fault in _of(entries, "fault")), Counter(run.job for run in findings.runs)
    print(f"\n{'job':<16}{'runs':>9}{'watched for stalls':>21}{'longest gap':>14}")
    for job, count in sorted(runs.items()):
        gap = f"{findings.longest_gap[job]:>12.1f} s" if job in findings.longest_gap else ""
        print(f"{job:<16}{count:>9,}{findings.watched.get(job, 0):>19.0f} s{gap}")
    for schedule in _of(entries, "schedule"):
        name = f"{schedule['job']} {schedule['name']}"
        print(f"{name:<25}{findings.watched.get(name, 0):>19.0f} s{findings.longest_gap.get(name, 0):>12.1f} s")
    print(f"\n{faults.total():,} faults:", ", ".join(f"{count} {kind}" for kind, count in faults.most_common()))
    long = [f"{fault['kind']} of {fault['target'] or 'all'}" for fault in _of(entries, "fault") if _is_long(fault)]
    print(f"{len(long)} longer than a lease:", ", ".join(long))
    last_loss = max((loss["t"] for loss in _of(entries, "loss")), default=0)
    sent = _of(entries, "sent")
    promised = sum(each["began"] > last_loss for each in sent)
    print(f"{len(sent):,} confirmed tasks, {promised:,} since the last loss of data")
    print(f"{len(_of(entries, 'row')):,} rows, {len(_of(entries, 'dead')):,} dead letters")
    committed, killed = len(_of(entries, "committed")), len(_of(entries, "producer killed"))
    print(
        f"{committed:,} sends committed and {len(_of(entries, 'offered')) - committed:,} not, by producers that were"
        f" killed {killed:,} times; {len(_of(entries, 'effect')):,} effects under once"
    )
    states = Counter(final["state"] for final in _of(entries, "final") if final["state"] != "unknown")
    print("tracked runs, by final state:", ", ".join(f"{count:,} {state}" for state, count in states.most_common()))
    print(f"{len(_of(entries, 'cancel')):,} cancels, {len(_of(entries, 'held')):,} long transactions")
    if len(usage := _of(entries, "usage")) >= 10:
        fifth = len(usage) // 5
        for name, unit in (("memory", 2**20), ("threads", 1), ("descriptors", 1), ("processes", 1)):
            medians = (statistics.median(each[name] for each in usage[at * fifth :][:fifth]) / unit for at in range(5))
            print(
                f"{name}{' (MiB of PSS)' if unit > 1 else ''}, by fifths of the run:",
                *(f"{each:.0f}" for each in medians),
            )
    print(f"{runs.total():,} runs, {findings.excused.total():,} excused repeats")
    for window, count in findings.excused.most_common():
        print(f"  {count:,} {window}")
    print(f"{len(findings.violations):,} broken promises")
    for kind, count in Counter(violation.kind for violation in findings.violations).most_common():
        print(f"  {count:,} {kind}")
        for detail in [violation.detail for violation in findings.violations if violation.kind == kind][:5]:
            print(f"    {detail}")


def picture(findings, entries):
    """SVG. A colour is a host; red is the broker or the store."""
    spans = [(run.job, run.start, run.last, run.host) for run in sorted(findings.runs, key=lambda run: run.job)]
    faults = sorted(_of(entries, "fault"), key=lambda fault: fault["kind"])
    spans += [(fault["kind"].replace("_", " "), fault["t"], fault["ended"], fault["target"]) for fault in faults]
    start, end = min(span[1] for span in spans), max(span[2] for span in spans)
    rows = {name: index for index, name in enumerate(dict.fromkeys(span[0] for span in spans))}

    def x(time):
        return round(_LEFT + (time - start) / (end - start) * (_WIDTH - _LEFT - 10))

    pixels = {}
    for name, first, last, host in spans:
        pixels.setdefault((name, host), set()).update(range(x(first), x(last) + 1))
    height = (len(rows) + 2) * _ROW
    parts = [f'<rect width="{_WIDTH}" height="{height}" fill="white"/>']
    parts += [f'<text x="4" y="{index * _ROW + 12}">{name}</text>' for name, index in rows.items()]
    for (name, host), columns in pixels.items():
        top = rows[name] * _ROW + (2 + 4 * "abc".index(host) if host else 2)
        firsts, lasts = (sorted(at for at in columns if at + step not in columns) for step in (-1, 1))
        path = "".join(f"M{a} {top}H{b + 1}v{4 if host else 12}H{a}z" for a, b in zip(firsts, lasts, strict=True))
        parts.append(f'<path d="{path}" fill="{_HOST_COLOURS[host]}"/>')
    legend = f"0 to {end - start:.0f} s. Blue, green and purple are hosts; red is the broker or the store."
    parts.append(f'<text x="{_LEFT}" y="{height - 8}">{legend}</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif" font-size="11">'
    return "\n".join([head, *parts, "</svg>\n"])
