"""Where Gitea has its own way."""

from policy_service.forges.forge import Forge, Json
from policy_service.forges.rest import Dialect, ForgeError

_FIRST_PUSH_SECONDS = 8


class Gitea(Forge):
    DIALECT = Dialect(headers={"Accept": "application/json"}, page_size={"limit": 50})
    _OLDEST_FIRST = {"sort": "oldest"}
    _LAST_CHANGED_FIRST = {"sort": "recentupdate"}

    def _login(self) -> str:
        try:
            return str(self._rest.call("GET", "user")["login"])
        except ForgeError as error:
            if error.status != 403:
                raise
            scopes = "read:user, write:repository and write:issue"
            raise ForgeError(f"the token may not ask who it is; give it the scopes {scopes}", 403) from None

    def _listed(self, state: str) -> list[Json]:
        """An empty repository answers 404, and one counts as empty for some seconds after its first push."""
        try:
            return super()._listed(state)
        except ForgeError as error:
            if error.status != 404:
                raise
        for _ in range(_FIRST_PUSH_SECONDS):
            if not self._rest.call("GET", self._repo)["empty"]:
                return super()._listed(state)
            self._rest.sleep(1)
        return []

    def _branch(self, head: Json) -> str:
        # `ref` turns into refs/pull/N/head once the branch is deleted.
        return str(head["label"])

    def _line_comments(self, number: int, reviews: list[Json]) -> list[Json]:
        return [
            comment
            for review in reviews
            if review.get("comments_count")
            for comment in self._rest.call(
                "GET", f"{self._repo}/pulls/{number}/reviews/{review['id']}/comments"
            )
        ]

    def _attach_label(self, number: int, name: str) -> bool:
        # By id, since a name attaches every label that has it. But only a name reaches an organisation's
        # label, and an unknown one is dropped in silence.
        label = self._label(name)
        if not label and self._post_label(number, name, name):
            return True
        return self._post_label(number, name, (label or self._create_label(name, "#ededed"))["id"])
