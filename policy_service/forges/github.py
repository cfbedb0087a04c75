"""Where GitHub has its own way."""

from collections.abc import Sequence

from policy_service.forges.forge import Forge, Json
from policy_service.forges.rest import Dialect, ForgeError


class GitHub(Forge):
    DIALECT = Dialect(
        headers={"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"},
        page_size={"per_page": 100},
    )
    _OLDEST_FIRST = {"sort": "created", "direction": "asc"}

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

    def _attach_labels(self, number: int, names: Sequence[str]) -> list[str]:
        known = {label["name"].casefold() for label in self._labels()}
        for name in names:
            if name.casefold() not in known:
                self._create_label(name, "ededed")
        attached = self._post_labels(number, names)
        return [name for name in names if name.casefold() not in attached]
