"""Where GitHub has its own way."""

from policy_service.forges.forge import Forge, Json
from policy_service.forges.rest import Dialect, ForgeError


class GitHub(Forge):
    DIALECT = Dialect(
        headers={"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"},
        page_size={"per_page": 100},
    )
    _OLDEST_FIRST = {"sort": "created", "direction": "asc"}
    _LAST_CHANGED_FIRST = {"sort": "updated", "direction": "desc"}

    def _login(self) -> str | None:
        try:
            return str(self._rest.call("GET", "user")["login"])
        except ForgeError as error:
            if error.status != 403:
                raise
            return None

    def _branch(self, head: Json) -> str:
        return str(head["ref"])

    def _line_comments(self, number: int, reviews: list[Json]) -> list[Json]:
        return self._rest.pages(f"{self._repo}/pulls/{number}/comments")

    def _attach_label(self, number: int, name: str) -> bool:
        label = self._label(name) or self._create_label(name, "ededed")
        return self._post_label(number, name, label["name"])
