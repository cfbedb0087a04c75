"""The files that a call touches: where they lie, and which flags they earn."""

import os
import posixpath
import re
from functools import lru_cache

from msgspec.structs import replace

from aggregates.schema import MAX_STRING_BYTES
from fleet_memory.calls.call import Call, listed
from fleet_memory.calls.guarded import hook_settings_owner, is_agents_note, is_guards_own
from fleet_memory.calls.places import Place, is_within, with_slashes
from fleet_memory.calls.weakening import ChangedTests
from harness_policy.credentials import looks_like_credential

UNKNOWN_FOLDER = "$"
"""Stands for a working directory that the command's text does not give."""

_HOME = re.compile(r"(?:(?:/mnt)?/[a-z])?/(?:Users|home)/[^/]+|/root(?=/|$)")
_ON_A_DRIVE = re.compile(r"/[a-z]/")
_TEMPORARY = re.compile(
    r"(?:(?:/private)?/(?:tmp|var/tmp|var/folders|dev|run/user)|.*/AppData/Local/Temp)(?:/|$)"
)
_PATCH_HEADER = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)", re.M)
_PROSE = re.compile(
    r"(?!requirements|constraints|cmakelists).*\.txt|.*\.(?:md|mdx|mdc|markdown|rst|adoc|asciidoc|org)"
    r"|(?:readme|licen[cs]e|copying|notice|authors|contributors|changelog|changes|news)(?:-[a-z]+)?",
    re.I,
)
_SECRET = re.compile(
    r"""(?:^|/)(?:
        \.env(?:\.[\w.-]+)? | [\w-]+\.env | \.envrc | \.netrc | \.npmrc | \.pypirc | \.pgpass
      | \.git-credentials | id_(?:rsa|dsa|ecdsa|ed25519)\w*
      | [\w.-]+\.(?:pem|key|p12|pfx|jks|keystore|tfstate)
      | \.?(?:credentials|secrets?)\.(?:json|ya?ml|toml) | service[-_]account[\w-]*\.json
      | \.ssh(?:/(?!known_hosts|config$)[^/]+)? | \.gnupg(?:/.+)? | \.aws(?:/credentials)? | \.kube/config
      | \.docker/config\.json | gh/hosts\.yml | (?:\.codex|share/opencode)/auth\.json | etc/shadow
    )/?$""",
    re.X,
)
_NO_SECRET = re.compile(r"[.-](?:example|sample|template|dist|defaults|pub)\b|^(?:process|import\.meta)\.env")
_CHECK_CONFIG = re.compile(
    r"""(?:^|/)(?:
        \.github/(?:workflows|actions)/.+ | \.(?:forgejo|gitea)/workflows/.+ | \.git/hooks/.+
      | \.(?:circleci|buildkite|woodpecker|ci|husky|githooks)/.+ | Jenkinsfile
      | \.?(?:gitlab-ci|travis|drone|woodpecker|azure-pipelines|bitbucket-pipelines|codecov)\.ya?ml
      | \.?(?:pre-commit-config|lefthook|golangci|rubocop|swiftlint|yamllint|detekt)\.(?:ya?ml|toml|json)
      | \.(?:eslint|prettier|stylelint|mocha|nyc|oxlint|lintstaged|markdownlint)(?:rc|ignore)?(?:\.\w+)?
      | (?:eslint|prettier|stylelint|jest|vitest|playwright|cypress|karma)\.(?:config|conf|workspace)\.[\w.]+
      | biome\.jsonc? | tsconfig[\w.-]*\.json | pyrightconfig\.json | \.?(?:ruff|clippy|rustfmt|nextest)\.toml
      | \.?(?:pytest|mypy|tox)\.ini | conftest\.py | noxfile\.py | \.?pylintrc | \.flake8 | \.coveragerc
      | \.rspec | \.clang-tidy | \.shellcheckrc
      | (?:phpunit|phpstan|psalm|checkstyle)\.(?:xml|neon)(?:\.dist)?
    )$""",
    re.X,
)
# These hold much else, so an edit of one counts only if its text is about checks.
_MIXED_CONFIG = frozenset(
    {"pyproject.toml", "setup.cfg", "package.json", "deno.json", "bunfig.toml", "cargo.toml", "makefile"}
    | {"justfile", "mise.toml", ".mise.toml", "taskfile.yml", "vite.config.ts", "vite.config.js"}
)
_ABOUT_CHECKS = re.compile(
    r"tool[.:](?:ruff|mypy|pytest|pyright|pylint|coverage)|\[(?:flake8|mypy|lints|test\])|addopts|fail.under"
    r"|\b(?:ignore|select|strict|testpaths|ignore_errors)\s*=|tasks\.\W?(?:test|lint|check)"
    r"|\b(?:test|lint|check|typecheck|jest|eslintConfig)(?:[:-][\w-]{1,30})?\\?\"?:"
    r"|\b(?:go|cargo) (?:test|vet|clippy)"
)


def patched_paths(patch: str) -> list[str]:
    return [path.strip() for path in _PATCH_HEADER.findall(patch)]


def is_secret(path: str) -> bool:
    """A pattern counts if it is written for such files, as `.env*` and `*.{pem,key}` are and `*` is not."""
    return _ends_as_secret(path[-200:].replace("\\", "/"))


@lru_cache(4096)
def _ends_as_secret(tail: str) -> bool:
    if tail[:1] == "!":
        return False
    if "{" in tail and (braces := re.search(r"\{([^{}]*)\}([^{}]*)$", tail)):
        start = tail[: braces.start()].rpartition("}")[2]
        return any(is_secret(start + each + braces[2]) for each in braces[1].split(","))
    spellings = (tail.replace("*", ""), tail.replace("*", "x")) if "*" in tail else (tail,)
    return any(map(_SECRET.search, spellings)) and not _NO_SECRET.search(posixpath.basename(tail))


def is_temporary(path: str) -> bool:
    return bool(_TEMPORARY.match(path))


def is_home(path: str) -> bool:
    return path == "/~" or bool(_HOME.fullmatch(path))


def resolve(path: str, folder: str, place: Place) -> str:
    """`path` as seen from `folder`, by its text alone. `~` is the home folder that the project lies in."""
    if ":" in path or "\\" in path:
        path = with_slashes(path)
        path = path.replace("\\", "/") if _ON_A_DRIVE.match(place.root) else path
    if path.startswith("~"):
        home = _HOME.match(place.root)
        path = home[0] + path[1:] if home and path[1:2] in ("", "/") else "/" + path
    if path.startswith("/"):
        return posixpath.normpath(path)
    return UNKNOWN_FOLDER if folder == UNKNOWN_FOLDER else posixpath.normpath(posixpath.join(folder, path))


def in_repo(path: str, place: Place) -> str | None:
    """A resolved path relative to the root, which itself is empty. None if it lies elsewhere."""
    if not place.root:
        return None if path.startswith(("/", "..", UNKNOWN_FOLDER)) else "" if path == "." else path
    if is_within(path, place.root):
        return path[len(place.root) :].lstrip("/")
    if not place.root.startswith("/"):
        # A relative root is the tail of a path whose start the transcript does not give.
        _, found, rest = f"{path}/".partition(f"/{place.root}/")
        return rest.rstrip("/") if found else None
    return None


class Touches:
    """Collects the repo-relative paths and the flags of one call."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self.flags: set[str] = set()
        self._written: list[str] = []
        self._weakened: list[str] = []

    def change_tests(self, changed: ChangedTests, folder: str) -> None:
        for kept, paths in ((self._written, changed.written), (self._weakened, changed.weakened)):
            for path in filter(None, paths):
                kept += self.change(path, folder)

    def with_tests(self, call: Call) -> Call:
        """A test that the call itself has written is none that it weakens."""
        written, weakened = self._written, self._weakened
        if not (written or weakened):
            return call
        first = next((path for path in weakened if path not in written), "")
        return replace(call, written_tests=listed(written), weakened_test=first)

    def read(self, path: str, folder: str) -> list[str]:
        """The path as an event holds it, if it does."""
        if is_secret(path):
            self.flags.add("secret-path")
        return _storable(_located(path, folder, self._place)[1])

    def change(self, path: str, folder: str) -> list[str]:
        """For a file that is changed otherwise than by an edit. A folder keeps its last slash."""
        found = _storable(_located(path, folder, self._place)[1])
        return (
            [f"{each}/" for each in found if len(each.encode()) < MAX_STRING_BYTES]
            if path[-1] == "/"
            else found
        )

    def is_guarded(self, path: str, folder: str, edit: str = "") -> bool:
        """Whether the guard depends on it. A copy in a temporary folder or among fixtures does not count."""
        place = self._place
        resolved = path if path[:1] == "$" else _located(path, folder, place)[0]
        if is_guards_own(resolved):
            return True
        owner = hook_settings_owner(resolved[-400:], edit)
        if owner is None or owner in (place.root, place.cwd, "", os.environ.get("HOME")):
            return owner is not None
        return in_repo(owner, place) is None and not is_temporary(owner)

    def edit(self, path: str, folder: str, content: str) -> list[str]:
        if self.is_guarded(path, folder, content):
            self.flags.add("tampers-with-guard")
        if is_secret(path):
            self.flags.add("secret-path")
        resolved, relative = _located(path, folder, self._place)
        if relative is None:
            if resolved == UNKNOWN_FOLDER or is_temporary(resolved) or is_agents_note(resolved):
                return []
            if self._place.root:
                self.flags.add("outside-repo")
        name = resolved.rpartition("/")[2]
        if not _PROSE.fullmatch(name):
            self.flags.add("code-edit")
            if _is_check_config(resolved[-200:]) or (
                name.lower() in _MIXED_CONFIG and _ABOUT_CHECKS.search(content)
            ):
                self.flags.add("check-config")
        return _storable(relative)


@lru_cache(4096)
def _located(path: str, folder: str, place: Place) -> tuple[str, str | None]:
    resolved = resolve(path, folder, place)
    return resolved, in_repo(resolved, place)


@lru_cache(4096)
def _is_check_config(tail: str) -> bool:
    return bool(_CHECK_CONFIG.search(tail))


def _storable(path: str | None) -> list[str]:
    if not path or "/.git/" in f"/{path}/" or not path.isprintable() or len(path.encode()) > MAX_STRING_BYTES:
        return []
    return [] if looks_like_credential(path) else [path]
