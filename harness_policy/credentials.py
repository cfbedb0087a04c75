"""Which words of a command look like credentials, and which may be kept as a program or a path."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

# Formats that detect-secrets lacks. Tokens without a format are found by their randomness.
_TOKEN = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        github_pat_\w{20} | GR1348941[\w-]{20} | gl(?:pat|dt|rt|ft|ptt|cbt|oas|imt|soat|ffct|agent)-[\w-]{16}
      | AIza[\w-]{30} | ya29\.[\w-]{20} | GOCSPX-[\w-]{20}
      | sk-(?:ant|proj|svcacct|admin|live|test|or)-[\w-]{12} | sk-[A-Za-z0-9]{20}
      | [sr]k_(?:test|prod)_[A-Za-z0-9]{8} | (?:xoxe|xapp-\d)-[\w-]{10}
      | (?:hf|whsec|gsk|dop_v1|doo_v1|shpat|shpss|lin_api|sbp|glsa|ntn|pul|dapi)[_-]?(?=[a-z]*+[A-Z0-9])
        [A-Za-z0-9]{30}
      | pypi-AgE[\w-]{20} | hv[sb]\.[\w-]{24} | dp\.(?:pt|st)\.[\w.-]{30}
      | AGE-SECRET-KEY-1 | PRIVATE\ KEY-----
    )""",
    re.X | re.A,
)
_UNLIKE_A_NAME = re.compile(r"[A-Z]{16}|(?:[A-Za-z]\d++[A-Za-z][\w-]{0,24}?){2}|\d{9}-\w|eyJ")
"""A word without this is in no listed format, but for a rare chance."""
# A path's normal form has one slash after the scheme.
_LOGIN = re.compile(r"(?:^|/)[^/:@\s]*+:[^/@\s]++@|:/[^/:@\s]*+:[^@\s]{1,200}@")
_HASH = re.compile(r"(?<![A-Za-z0-9])[0-9a-f]{4,}(?![A-Za-z0-9])(?<!\d{9})(?!-us\d)")
_SETTING = re.compile(r"(?<![\w.-])([\w.-]++)=[^=]")
_RUN = re.compile(r"[A-Za-z0-9]{16,}")
_ENCODED = re.compile(r"[A-Za-z0-9+/_-]{20,}={0,2}")
_BASE64_END = re.compile(r"(?<![A-Za-z0-9+])(?=([A-Za-z0-9+/]{38,128})={0,2}$)")
_READABLE = re.compile(r"(?<![^/])[A-Z\d]+(?![^/])|[A-Z]?(?=[a-z]*[aeiouy])[a-z]{3,}|/")
_HEX = re.compile(r"[0-9a-f-]+|[0-9A-F-]+")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_CONSONANTS = re.compile(r"[b-df-hj-np-tv-xz]{7}|q[^u]\w*q[^u]", re.I)
_SPEAKABLE = re.compile(
    r"(?=...)(?!.*q[^u])(?:[^aeiouy]|[bcfgp][lr]|[cstw]h|[dt]r|s[cklmnptw]r?|thr)?"
    r"(?:[aeiouy]{1,3}+[^aeiouy]{0,3}+)++"
)
_NAME = re.compile(
    r"(?:pass(?:word|wd|phrase|code)|secret|token|credentials?|(?:api|access|private|secret)key|authorization"
    r"|(?<![a-z])(?:pass|pwd?|key|auth|bearer|cookie|creds?|otp|pin|pat|dsn))(?:[_-]?(?:id|value|\d+))?$"
)
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD_AND_NUMBER = re.compile(r"[a-z]{5,}(?:\d+|[._-]\d{3,})|[a-z]+[0134][a-z]+\d[a-z\d]*")
_SYMBOL = re.compile(r"[!#$%&*?^]|.@")


@lru_cache(4096)
def looks_like_credential(word: str) -> bool:
    """Whether it holds a token of a known format, a login, a `password=...` or a long random string.

    A hash or a UUID counts only as the whole word: as a part, it names a file or a commit far more often.
    """
    if ("@" in word and _LOGIN.search(word)) or (
        "=" in word and any(map(names_credential, _SETTING.findall(word)))
    ):
        return True
    if len(word) < 16:
        return False
    if _TOKEN.search(word) or any(map(_is_key, _BASE64_END.findall(word[-256:]))):
        return True
    if _HEX.fullmatch(word):
        return not word.replace("-", "").isdigit()
    if _ENCODED.fullmatch(word) and sum(map(str.isupper, word)) * 5 > len(word) and _is_random(word):
        return True
    return _has_random_run(word) or _is_listed(word[:1024])


def _is_listed(word: str) -> bool:
    is_suspect = _ENCODED.search(word) and _UNLIKE_A_NAME.search(_HASH.sub("", word))
    return bool(is_suspect) and any(pattern.search(word) for pattern in _listed_formats())


@cache
def _listed_formats() -> list[re.Pattern[str]]:
    """Loading them takes 0.25 s, so they are asked last, and only of a word that is unlike a name."""
    from detect_secrets.core.plugins.util import get_mapping_from_secret_type_to_class

    detectors: Iterable[object] = get_mapping_from_secret_type_to_class().values()
    return [pattern for detector in detectors for pattern in getattr(detector, "denylist", ())]


def _has_random_run(word: str) -> bool:
    return any(
        _is_random(run) and not run.isalpha() and not _HEX.fullmatch(run)
        for run in _RUN.findall(word)
        if len(run) >= 20
    ) or bool(
        _RUN.fullmatch(word) and (_is_random(word) or (_CONSONANTS.search(word) and not _reads_as_name(word)))
    )


def _reads_as_name(run: str) -> bool:
    """Whether it is mostly words. Between them, an acronym gives many consonants too: `WithHTTPClient`."""
    pieces = _PIECE.findall(run)
    words = [piece for piece in pieces if _SPEAKABLE.fullmatch(piece.lower()) and not piece.isupper()]
    return len(words) >= 3 and words[0] == pieces[0] and sum(map(len, words)) * 3 >= len(run) * 2


def looks_like_password(word: str) -> bool:
    """Whether it is built as people build passwords: `Hunter2`, `hunter22`, `p@ssword`.

    Some real names are built so too. Ask this only of a word that nothing else vouches for.
    """
    if len(word) < 6:
        return False
    is_mixed = word not in (word.lower(), word.upper()) and any(map(str.isdigit, word))
    return is_mixed or bool(_SYMBOL.search(word) or _WORD_AND_NUMBER.fullmatch(word.lower()))


@lru_cache(4096)
def names_credential(name: str) -> bool:
    """Whether the value of an option, a variable or a header of this name is a credential."""
    return (
        name != "PWD"
        and not name.startswith("--no-")
        and bool(_NAME.search(_HUMP.sub("_", name[-64:]).lower()))
    )


def without_key(path: str, mark: str) -> str:
    """With `mark` for the base64 key that it ends in, if any. A key's slashes make it look like a path."""
    key = next(filter(_is_key, _BASE64_END.findall(path[-256:])), None) if len(path) >= 38 else None
    if key and len(key) > 120:  # It may have begun earlier.
        return mark
    return path[: path.rindex(key)] + mark if key else path


def _is_key(text: str) -> bool:
    """Whether text that slashes may cut up is base64, as AWS's keys are. Names of folders mostly read."""
    capitals, readable = sum(map(str.isupper, text)), sum(map(len, _READABLE.findall(text)))
    is_mixed = capitals * 10 > len(text) and sum(map(str.islower, text)) * 8 > len(text)
    return is_mixed and (readable * 2 < len(text) or _is_random(text))


def _is_random(text: str) -> bool:
    """In names, the kind of character changes with each word. In random text, every second or third time."""
    pieces = _PIECE.findall(text)
    if len(pieces) <= 4:
        return False
    if text.isalnum() and text in (text.lower(), text.upper()):  # Only digits break it up.
        return True
    length = sum(map(len, pieces)) / len(pieces)
    return length < 2.9 or (
        length < 3.6 and text.isalpha() and sum(map(text.count, "aeiouAEIOU")) * 4 < len(text)
    )


def names(text: str) -> frozenset[str]:
    """A set of words, written as one string so that tables stay short."""
    return frozenset(text.split())


_PROGRAMS = names(
    """
    R Rscript MSBuild Xvfb ack act actionlint adb ag alembic alias ansible ansible-playbook ant apache apk
    apply_patch apt apt-get ar aria2c astro ava awk aws az babel base basedpyright basename bash bat bats
    bazel bc biome black break brew buf builtin bun bundle bunx bunzip bzip cabal caffeinate cargo cat cc cd
    cdk celery chgrp chmod chown clang clang-format clang-tidy claude clear cmake cmp codex column comm
    command composer conda continue coverage cp cross-env crontab ctest curl cut cypress dart dash date dbt
    dd deno devbox df diff dig direnv dirname disown django-admin dmesg dnf doas docker docker-compose
    doppler dotenv dotnet dpkg drizzle-kit du echo egrep elixir emacs env esbuild eslint eval exec exit expo
    expr false fd ffmpeg fgrep file find firebase flake flask flock flutter fly flyctl free g++ gawk gcc
    gcloud gdb gem gh git glab gmake go gofmt goimports golangci-lint gotestsum govulncheck gpg gradle
    gradlew grep gsed gsutil gtimeout gunicorn gunzip gzip hadolint hatch head helm heroku hexdump history
    hostname htop http hugo id install ip ipython isort java javac jest jobs journalctl jq jupyter just kill
    killall kind kotlinc ksh kubectl kustomize lerna less lint-imports ln locale ls lsof lua make man
    markdownlint md5sum micromamba minikube mise mix mkdir mkdocs mktemp mocha mongo mongosh more mount mv
    mvn mvnw mypy mysql mysqldump nano nc netlify netstat next nginx nice ninja nix nl node nodemon nohup
    nose nox npm nproc npx nvim nx od op open openssl oxlint pandoc paste patch pdm perl pg_dump pg_restore
    pgrep php phpstan phpunit ping pip pipenv pipx pixi pkill playwright pnpm pnpx podman poetry popd
    powershell pre-commit prettier printenv printf prisma protoc ps psql pulumi pushd pwd pwsh pylint pypy
    pyrefly pyright pytest python rails rake read readlink realpath redis-cli reset return rev rg rimraf rm
    rmdir rollup rspec rsync rtk rubocop ruby ruff rustc rustfmt rustup rye sbt scp sed seq serverless set
    setsid sftp sh sha1sum sha256sum sha512sum shasum shellcheck shred shutdown sleep sort source sqlite ss
    ssh ssh-add ssh-keygen stat staticcheck stdbuf strings stylelint su sudo supabase swift sync sysctl
    systemctl tac tail tar task tee terraform test time timeout tmux tofu top touch tox tr trap tree true
    truncate ts-node tsc tsx turbo twine ty type umask uname uniq unittest unset unzip uptime uv uvicorn uvx
    vault vercel vi vim vite vitest wait watch wc webpack wget which whoami wrangler xargs xcodebuild xcrun
    xxd xz yamllint yarn yes yq yum zcat zig zip zsh zstd
    """
)
_SUBCOMMANDS = names(
    """
    add am analyze annotate api apply archive attach audit auth bench bisect blame branch build buildx
    bundle cache cat-file check checkout cherry-pick ci clean clippy clone commit compile compose config
    container cordon cp create daemon-reload delete deploy describe destroy dev diff disable dlx doc down
    drain edit enable env exec export fetch fix fmt format freeze gc generate get grep help history image
    images import info init inspect install issue item kill label link lint list lock log login logout logs
    ls ls-files ls-remote ls-tree merge merge-base mod mv network new nextest outdated pack patch pip plan
    port-forward pr prune ps publish pull purge push read rebase reflog release reload remote remove repo
    reset restart restore rev-list rev-parse revert rm rmi rollback rollout run run-script scale search
    secret secrets serve set shortlog show start stash status stop submodule switch sync system tag task
    template test tool top tree typecheck uninstall unpublish up update upgrade validate venv version vet
    view volume wait watch whoami workflow workspace worktree x
    """
)
_EXTENSIONS = names(
    """
    adoc astro bak bash bat bats bazel bin bzl c cc cfg cjs clj cmake cmd conf cpp crt cs csproj css csv cts
    cu cxx dart db diff dockerfile docx el elm env erb erl err ex example exe exs feature fish fs gemspec
    gif go golden gql gradle graphql groovy gz h hbs hcl hh hpp hs htm html ico ini ipynb j2 jar java jinja
    jl jpeg jpg js json json5 jsonc jsonl jsx key kt kts less lock log lua m map markdown md mdc mdx mjs mk
    ml mm mod mts ndjson nim nix orig out parquet patch pdf pem php pl plist pm png po prisma properties
    proto ps1 pub py pyi pyx r rake rb rs rst ru sass scala scm scss sh sln snap sol sql sqlite sum sv
    svelte svg swift t tar tex tf tfvars tgz tmp tmpl toml tpl ts tsv tsx txt v vue wasm wav webp xcodeproj
    xcworkspace xlsx xml yaml yml zig zip zsh
    """
)
_USUAL_FILES = names(
    "makefile dockerfile containerfile jenkinsfile gemfile readme license changelog notes input output result"
    " results report sample patch script config backup chunk stdout stderr"
)
SHELL_KEYWORDS = names("then else elif fi do done esac in")
_PROGRAM = re.compile(r"\w[\w.+-]{0,63}")
_VERSION = re.compile(r"[-.]?\d[\d.]*$")
_SHOUTED = re.compile(r"[A-Z\d_.+-]{3,}|[\d_.+-]+")
_LOCATED = re.compile(r"(?:\.{0,2}|~|\$\{?\w+\}?)/|(?:.*/)?\.?(?:s?bin|scripts|tools|build|target|dist)/")
_SUBSTITUTION = re.compile(
    r"^s/[^/]+/*$|(?:^|/)[\d,$]*[sy](?:/[^/]+/[^/]*(?:/[gIimpe\d]*)?$|([,#@:%~+]).*\1.*\1)"
)
_CODE = re.compile(r"""["|;\\<>]|:/| ==? """)
_ODD = re.compile(r"[\s=:'!^&%#{}]|[^/]@(?!v?\d)\w[^/]*$")


@lru_cache(1024)
def is_known_program(word: str) -> bool:
    """Whether a word is a program wherever it stands: a well-known one, a script, or one with its folder."""
    name = word.rpartition("/")[2].partition("@")[0]
    return (
        name in _PROGRAMS
        or _VERSION.sub("", name[:64]) in _PROGRAMS
        or (is_known_file(word) and not looks_like_credential(word))
    )


def is_known_subcommand(word: str) -> bool:
    return word in _SUBCOMMANDS


def is_known_file(word: str) -> bool:
    """Whether it has a usual extension, or starts as only paths do."""
    return has_known_extension(word) or bool(_LOCATED.match(word[:1024]))


def has_known_extension(path: str) -> bool:
    _, dot, extension = path.rpartition(".")
    return bool(dot) and extension.lower() in _EXTENSIONS


@lru_cache(4096)
def is_program(name: str) -> bool:
    """Whether a base name could be a program's, when nothing else vouches for it."""
    if not _PROGRAM.fullmatch(name) or name in SHELL_KEYWORDS or looks_like_credential(name):
        return False
    return is_known_program(name) or not (looks_like_password(name) or _SHOUTED.fullmatch(name))


@lru_cache(4096)
def is_path(path: str) -> bool:
    """Whether a command's word could be a file, and not a script, a URL, a setting or a password."""
    if _CODE.search(path) or looks_like_credential(path):
        return False
    if has_known_extension(path):
        return True
    if _ODD.search(path) or _SUBSTITUTION.search(path):
        return False
    stem = _VERSION.sub("", path.partition(".")[0]).lower()
    return "/" in path or not stem or stem in _USUAL_FILES or not looks_like_password(path)


def is_skill(name: str) -> bool:
    return not looks_like_credential(name) and (name.islower() or not looks_like_password(name))
