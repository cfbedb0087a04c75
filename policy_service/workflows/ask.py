"""Putting a question to the one-shot that `[graph] ask_harness` names."""

from collections.abc import Iterator
from threading import Event

from harness_policy.errors import RefusedError, UsageError
from harness_policy.models import Model
from harness_policy.text import clipped, printable, storable
from policy_service.api.groups import Api
from policy_service.api.one_shots import MAX_ANSWER, CitingText, Question
from policy_service.features.ask import Citation
from policy_service.features.schedules.firing import FiringResult, JobLock, lock_by_hand
from policy_service.features.schedules.records import JobFiring
from policy_service.rpc.connect import connect
from policy_service.workflows.jobs import run_one_shot

_LAST_LINES = 5


class Answer(Model):
    """An agent's answer to a question, with the ids that it cites."""

    question: str
    text: str
    """Its only control character is the line feed."""
    truncated: bool
    citations: list[Citation]
    """One for each mention, in order."""
    run: str
    model: str

    def pieces(self) -> Iterator[tuple[str, Citation | None]]:
        """All of `text`, cut at each citation's ends."""
        position = 0
        for citation in self.citations:
            yield self.text[position : citation.start], None
            yield self.text[citation.start : citation.end], citation
            position = citation.end
        yield self.text[position:], None


class UnansweredError(RefusedError):
    """The agent's run ended without an answer."""

    def __init__(self, firing: JobFiring, output: str) -> None:
        self.outcome = firing.outcome
        cause = firing.detail or ("it printed nothing" if firing.outcome == "success" else firing.outcome)
        last = [f"  {clipped(line, 300)}" for line in _shown(output).splitlines()[-_LAST_LINES:]]
        super().__init__("\n".join([f"{firing.name} gave no answer: {cause}", *last]))


def ask(api: Api, question: str, cancel: Event | None = None) -> Answer:
    """Wait for the answer, in any thread. Setting `cancel` ends the agent, and gives UnansweredError."""
    if api.workspace.snapshot:
        raise UsageError("the agent's tools read the store, not a snapshot; leave out --journal")
    home, question = api.workspace.home, storable(question)
    order = api.one_shots.ask_order(Question(text=question))

    def work(job_lock: JobLock) -> FiringResult | None:
        run_one_shot(order, job_lock, cancel)
        written = job_lock.record.written()
        # Cancelled so early that the supervisor could not yet say so.
        return (
            FiringResult("interrupted")
            if cancel and cancel.is_set() and written and not written.ended
            else None
        )

    with lock_by_hand(home, order.name) as job_lock:
        firing = job_lock.fire(work)
        stdout, stderr = job_lock.record.output()
    if firing.outcome != "success" or not (text := _shown(stdout)):
        raise UnansweredError(firing, f"{stdout.rstrip()}\n{stderr}")
    if truncated := len(text) > MAX_ANSWER:
        text = text[:MAX_ANSWER].rsplit(maxsplit=1)[0]  # Half an id would count as invented.
    # The service may have come or gone meanwhile.
    cited = connect(home=home).one_shots.resolve_citations(CitingText(text=text))
    return Answer(
        question=question,
        text=text,
        truncated=truncated,
        citations=cited.citations,
        run=firing.run or "",
        model=order.model,
    )


def _shown(output: str) -> str:
    return "\n".join(printable(line.expandtabs()) for line in output.strip().splitlines())
