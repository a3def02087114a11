"""Publishes a document once someone has approved it. The run outlasts crashes and deploys, and waits without an actor.

python -m supervisor examples/approval.py
python -m supervisor examples/approval.py send publish '{"text": "Our prices fall. Details follow."}'
python -m supervisor examples/approval.py runs show ID
python -m supervisor examples/approval.py runs signal ID verdict '{"approved": true, "by": "Ada"}'
"""

from dataclasses import dataclass

from actors import App, current

app = App("approval")


@dataclass
class Verdict:
    approved: bool
    by: str


def summarize(text: str) -> str:
    return text.partition(".")[0]


def ask_for_review(summary: str) -> None:
    print(f"Please review {summary!r}, and signal the run {current().id}")  # a mail would link to a view that does


def put_online(text: str, by: str) -> None:
    print(f"Published, as approved by {by}: {text}")


@app.task(track=True)
def publish(text: str) -> str:
    run = current()
    summary = run.step("summarize", summarize, text)
    run.step("ask", ask_for_review, summary)
    try:
        verdict = run.receive("verdict", Verdict, timeout="3d")
    except TimeoutError:
        return "nobody has answered"
    if not verdict.approved:
        return f"refused by {verdict.by}"
    run.step("put online", put_online, text, verdict.by)
    return "published"
