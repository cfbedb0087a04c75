"""What the product does on a forge. It has no way to approve, merge or close."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property, wraps
from itertools import filterfalse
from typing import Any, ClassVar, Literal, ParamSpec, Self, TypeVar

from harness_policy.times import to_micros
from policy_service.workflows.forges.rest import Dialect, ForgeError, Rest

Json = dict[str, Any]

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

_VERDICTS = {"REQUEST_CHANGES": "changes_requested", "COMMENT": "commented"}


@dataclass(frozen=True)
class Pull:
    """A pull request."""

    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    """`closed` is closed without a merge."""
    author: str
    branch: str
    """Known even after the branch is deleted."""
    base: str
    from_fork: bool
    body: str
    created: int
    labels: tuple[str, ...]


@dataclass(frozen=True)
class ChangedPull:
    """A pull request, with when it last changed and how it was merged."""

    pull: Pull
    updated: int
    merge_commit: str
    """Empty unless it is merged."""
    merged: int


@dataclass(frozen=True)
class ReviewVerdict:
    """One review of a pull request."""

    reviewer: str
    state: str
    """`approved`, `changes_requested` or `commented`. On GitHub it may also be `dismissed`."""
    submitted: int


def _understood(method: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """Turns JSON of another shape than a forge's into a message."""

    @wraps(method)
    def checked(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        try:
            return method(*arguments, **keywords)
        except (KeyError, TypeError, ValueError, AttributeError):
            raise ForgeError(
                "the forge's answer was not understood; check its kind and API address"
            ) from None

    return checked


class Forge(ABC):
    """One repository. Every method raises ForgeError, and may be repeated after a crash."""

    DIALECT: ClassVar[Dialect]
    _OLDEST_FIRST: ClassVar[dict[str, str]]
    _LAST_CHANGED_FIRST: ClassVar[dict[str, str]]

    def __init__(self, rest: Rest, owner: str, name: str) -> None:
        self._rest, self._repo = rest, f"repos/{owner}/{name}"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._rest.close()

    @cached_property
    @_understood
    def user(self) -> str | None:
        """The token's login. None for the token of a GitHub app or workflow, which cannot ask."""
        return self._login()

    @_understood
    def pulls(self) -> list[Pull]:
        """Every pull request, oldest first."""
        return sorted(map(self._pull, self._listed("all")), key=lambda pull: pull.number)

    @_understood
    def pulls_changed_since(self, since: int) -> list[ChangedPull]:
        """Those changed at that time or later, the least recently changed first."""

        def is_older(raw: Json) -> bool:
            return _time(raw["updated_at"]) < since

        listed = self._rest.pages(f"{self._repo}/pulls", is_older, state="all", **self._LAST_CHANGED_FIRST)
        changed = []
        for raw in filterfalse(is_older, listed):
            # GitHub also gives an open pull request a merge commit, which is only a trial.
            merge = (
                (raw["merge_commit_sha"] or "", _time(raw["merged_at"])) if raw.get("merged_at") else ("", 0)
            )
            changed.append(ChangedPull(self._pull(raw), _time(raw["updated_at"]), *merge))
        return sorted(changed, key=lambda each: (each.updated, each.pull.number))

    @_understood
    def verdicts(self, number: int) -> list[ReviewVerdict]:
        return [
            ReviewVerdict(
                _author(raw), _VERDICTS.get(raw["state"], raw["state"].lower()), _time(raw["submitted_at"])
            )
            for raw in self._reviews(number)
        ]

    @_understood
    def pull(self, number: int) -> Pull:
        return self._pull(self._rest.call("GET", f"{self._repo}/pulls/{number}"))

    @_understood
    def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull:
        """Gives the open pull request of `branch` instead, if there turns out to be one."""

        def is_it(raw: Json) -> bool:
            pull = self._pull(raw)
            return (pull.branch, pull.base, pull.from_fork) == (branch, base, False)

        asked = {"head": branch, "base": base, "title": title, "body": body}
        return self._pull(
            self._rest.create(
                f"{self._repo}/pulls", asked, lambda: next(filter(is_it, self._listed("open")), None)
            )
        )

    def edit_body(self, number: int, body: str) -> None:
        self._rest.call("PATCH", f"{self._repo}/pulls/{number}", {"body": body})

    @_understood
    def add_label(self, number: int, name: str) -> None:
        """Creates the label if the repository lacks it."""
        if not self._attach_label(number, name):
            raise ForgeError("the forge dropped it without a reason", 422)

    def request_review(self, number: int, reviewer: str) -> None:
        """`reviewer` is a login or `owner/team`. One at a time, since a bad name stops those after it."""
        _, is_team, name = reviewer.rpartition("/")
        asked = {"team_reviewers" if is_team else "reviewers": [name]}
        self._rest.call("POST", f"{self._repo}/pulls/{number}/requested_reviewers", asked)

    @_understood
    def reviewers_of(self, number: int, commit: str) -> list[str]:
        """Who has already reviewed `commit`."""
        return [_author(review) for review in self._reviews(number) if review.get("commit_id") == commit]

    @_understood
    def last_review_comment(self, number: int) -> str | None:
        """The newest words in a review, on a line or in the conversation. Tools' comments are skipped."""
        reviews = self._reviews(number)
        remarks = [*reviews, *self._line_comments(number, reviews), *self._comments(number)]
        said = [
            (_time(remark.get("submitted_at") or remark["created_at"]), order, text)
            for order, remark in enumerate(remarks)
            if (text := _body(remark).strip()) and not text.startswith("<!--")
        ]
        return max(said)[2] if said else None

    @_understood
    def keep_comment(self, pull_number: int, marker: str, body: str) -> str:
        """Create or edit the token's one comment that starts with `marker`, and give its URL.

        `marker` is an HTML comment, or the words to put in one. It is added unless `body` starts with it.
        """
        marker = marker if marker.startswith("<!--") else f"<!-- {marker} -->"
        body = body if body.startswith(marker) else f"{marker}\n\n{body}"

        def find() -> Json | None:
            marked = (each for each in self._comments(pull_number) if _body(each).startswith(marker))
            return next(filter(self._is_ours, marked), None)

        path = f"{self._repo}/issues/{pull_number}/comments"
        comment = find() or self._rest.create(path, {"body": body}, find)
        if _body(comment).strip() != body.strip():
            self._rest.call("PATCH", f"{self._repo}/issues/comments/{comment['id']}", {"body": body})
        return str(comment["html_url"])

    def _is_ours(self, comment: Json) -> bool:
        return _author(comment) == self.user if self.user else _author(comment).endswith("[bot]")

    def _listed(self, state: str) -> list[Json]:
        # Oldest first, so that one opened meanwhile does not shift the pages.
        return self._rest.pages(f"{self._repo}/pulls", state=state, **self._OLDEST_FIRST)

    def _comments(self, number: int) -> list[Json]:
        return self._rest.pages(f"{self._repo}/issues/{number}/comments")

    def _reviews(self, number: int) -> list[Json]:
        listed = self._rest.pages(f"{self._repo}/pulls/{number}/reviews")
        return [review for review in listed if review["state"] not in ("PENDING", "REQUEST_REVIEW")]

    def _label(self, name: str) -> Json | None:
        """The oldest, since Gitea allows several of one name."""
        labels = sorted(self._rest.pages(f"{self._repo}/labels"), key=lambda label: label["id"])
        return next((label for label in labels if label["name"].casefold() == name.casefold()), None)

    def _create_label(self, name: str, colour: str) -> Json:
        asked = {"name": name, "color": colour}
        return dict(self._rest.create(f"{self._repo}/labels", asked, lambda: self._label(name)))

    def _post_label(self, number: int, name: str, reference: str | int) -> bool:
        attached = self._rest.call("POST", f"{self._repo}/issues/{number}/labels", {"labels": [reference]})
        return any(label["name"].casefold() == name.casefold() for label in attached or ())

    def _pull(self, raw: Json) -> Pull:
        return Pull(
            number=raw["number"],
            url=raw["html_url"],
            state="open" if raw["state"] == "open" else "merged" if raw.get("merged_at") else "closed",
            author=_author(raw),
            branch=self._branch(raw["head"]),
            base=raw["base"]["ref"],
            from_fork=(raw["head"].get("repo") or {}).get("id") != raw["base"]["repo"]["id"],
            body=_body(raw),
            created=_time(raw["created_at"]),
            labels=tuple(label["name"] for label in raw.get("labels") or ()),
        )

    @abstractmethod
    def _login(self) -> str | None: ...

    @abstractmethod
    def _branch(self, head: Json) -> str: ...

    @abstractmethod
    def _line_comments(self, number: int, reviews: list[Json]) -> list[Json]: ...

    @abstractmethod
    def _attach_label(self, number: int, name: str) -> bool:
        """Whether the pull request has it afterwards."""


def _author(raw: Json) -> str:
    return str((raw.get("user") or {}).get("login", ""))


def _body(raw: Json) -> str:
    return str(raw.get("body") or "").replace("\r\n", "\n")


def _time(text: str) -> int:
    return to_micros(datetime.fromisoformat(text))
