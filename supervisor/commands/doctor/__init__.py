"""`doctor`: tries this host's real set-up, and says what to change and what it cannot see."""

from argparse import Namespace

from supervisor.commands.doctor import broker, host
from supervisor.commands.doctor.findings import Finding
from supervisor.commands.output import print_json, print_wrapped
from supervisor.commands.running_app import load
from supervisor.text import plural, safe, without_passwords

_LABELS = {"ok": "ok", "warning": "warning", "problem": "PROBLEM", "unseen": "unseen"}
_CHECK_WIDTH = 14


def doctor(arguments: Namespace) -> int:
    """Runs all checks, and prints the findings. Returns 1 if any of them is a problem."""
    app, spec = load(arguments)
    findings: list[Finding] = []
    for checks in (broker.check(app, spec, try_connections=arguments.try_connections), host.check(app, spec)):
        for finding in checks:
            finding.text = without_passwords(finding.text)
            findings.append(finding)
            if not arguments.json:
                first = f"{_LABELS[finding.result]:9}{finding.check:{_CHECK_WIDTH}}"
                print_wrapped(finding.text, first=first, indent=len(first))
                if finding.command:  # on one line, so that it can be pasted
                    print(safe(f"  {finding.command}"))
    problems, warnings = (sum(finding.result == result for finding in findings) for result in ("problem", "warning"))
    if arguments.json:
        print_json({"app": spec.name, "ok": not problems, "findings": findings})
    else:
        summary = plural(problems, "problem") if problems else "No problems"
        print(f"\n{summary}, and {plural(warnings, 'warning')}." if warnings else f"\n{summary}.")
    return 1 if problems else 0
