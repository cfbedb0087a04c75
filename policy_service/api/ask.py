"""The two ends of a question. Running the agent between them is the caller's own work."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from harness_policy.models import Model
from policy_service.api.operation import operation
from policy_service.features.ask import Citation, citations_in, order_for
from policy_service.features.schedules.one_shot import Order
from policy_service.runtime.workspace import Workspace

MAX_ANSWER = 50_000


class Question(Model):
    text: str


class CitingText(Model):
    text: Annotated[str, Field(max_length=MAX_ANSWER)]


class Citations(Model):
    citations: list[Citation]


@dataclass(frozen=True)
class AskService:
    workspace: Workspace

    @operation("GraphService", "GetAskOrder", "owner")
    def order(self, request: Question) -> Order:
        """The firing that answers this question, under the configuration in use."""
        return order_for(request.text, self.workspace.config, self.workspace.home.config_file)

    @operation("GraphService", "ResolveCitations", "read")
    def resolve(self, request: CitingText) -> Citations:
        """Each node or fact id in a text, and whether the record has it."""
        with self.workspace.reading_log() as db:
            return Citations(citations=citations_in(db, request.text))
