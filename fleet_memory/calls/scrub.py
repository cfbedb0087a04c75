"""Taking the credentials out of one piece of text: a word of a command, or a tool's input."""

import re
from functools import lru_cache

from harness_policy.credentials import (
    is_known_file,
    is_known_program,
    looks_like_credential,
    names_credential,
    without_key,
)

SECRET = "<secret>"
LEFT_OUT = "<text>"
CUT = "<cut>"

_LONGEST = 4096
_MAY_HOLD_ONE = re.compile(r"[\s=:]|[\w.+/-]{16}")
_HIDDEN = re.compile(rf"{SECRET}(?![\w@])")
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY.*", re.S)
# A port before a path is no password, nor is a tag before a digest, nor a package before its version.
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*+:)(?!\d+/)[^\s]{1,256}(?=@)")
_LOGIN = re.compile(
    r"(?<![^\s='\"])([\w.-]++:)(?!//)[^\s/]{1,256}(?=@(?!sha256:|latest|[\^~]|\d+(?:\.\d+){0,2}$))"
)
_QUOTED = r"""\\"(?:[^\\]|\\[^"])*+(?:\\")? | "(?:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.|'')*+'?"""
_NAMED = re.compile(r"""(?<![\w.-])([\w.-]++)(?:\\?["'])?\]?[ \t]*+(=>|:=|=(?!=)|:(?![:/]))\s*+""")
_VALUE = re.compile(rf"{_QUOTED} | \[[^\]]*+\] | (?:[^\s&;'\"]|[&;](?![\w.-]+=|[\s&]))++", re.X | re.S)
_REST_OF_LINE = re.compile(rf"{_QUOTED} | [^\n]++", re.X | re.S)
_NUMBER_OR_CONSTANT = re.compile(r"(?:-?\d+|true|false|null)(?=[,}\s])")
_IN_QUERY = re.compile(r"(?:x-\w+-)?(?:sig|signature|code|jwt|session|sid|sessionid|appid|ticket)", re.I)
_INTRODUCED = re.compile(
    rf"""( \b(?:password|identified\s+(?:with\s+\w+\s+)?by|secret)[\s(]++(?=\\?['"]) | \bbearer\s++
         | \b(?:requirepass|masterauth)\s++ | (?<!\S)--[\w-]{{0,40}}(?:password|token|secret|api-key)\ ++(?!-)
         | \bauth\s*+=\s*+\(\s*+(?:{_QUOTED})\s*+,\s*+ )
        (?!{_HIDDEN.pattern})(?:{_QUOTED}|[^\s'"]++)""",
    re.X | re.I | re.S,
)
_VARIABLE = re.compile(r"\$(?:[A-Z_][A-Z\d_]*|\{\w+\})")
_CHUNK = re.compile(r"[\w.+/-]{16,}+={0,2}(?![\w])|[\w.+/-]{16,}+", re.A)
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
_HASH = re.compile(r"[0-9a-f]{7,40}")
_DIGEST = re.compile(r"(?<=sha256:)[0-9a-f]{64}(?![\w.+/-])")
_LONG_HEX = re.compile(r"(?<![0-9a-z])[0-9a-f]{32,}(?![0-9a-z]|[_.]\w)", re.I)
_WORDS = re.compile(r"(?:[^\W\d]++[,.:;?!]?\s++){6}")
_SQL = re.compile(
    r"(?:alter|begin|call|comment|copy|create|delete|do|drop|explain|grant|insert|lock|merge|refresh|rename"
    r"|replace|revoke|select|set|show|start|truncate|update|use|vacuum|with)\b",
    re.I,
)
_IDENTIFIER = re.compile(r"(?=(?:[^aeiou]*+[aeiou]){4})[A-Z]?[a-z]{3,12}+(?:[A-Z]{1,6}+[a-z]{3,12}+)++")
_WEBHOOK = re.compile(r"(hooks\.slack\.com/\w+/|/api/webhooks/|api\.telegram\.org/bot)[^\s'\"]+")


def scrubbed(text: str, *, keeps_hashes: bool = False) -> str:
    """With `<secret>` for each credential. `keeps_hashes` is for a place where hexadecimal names a commit."""
    if len(text) > _LONGEST:
        # Half a credential is not recognised, so the text ends with a whole word.
        return _scrubbed(text[: text.rfind(" ", 0, _LONGEST) + 1], keeps_hashes) + CUT
    return _scrubbed(text, keeps_hashes) if _MAY_HOLD_ONE.search(text) else text


def hidden(value: str) -> str:
    """What stands for a credential's value. The name of a variable or of a file gives nothing away."""
    is_file = value.startswith(("./", "../", "~/", "/")) and is_known_file(value.rpartition("/")[2])
    return scrubbed(value) if not value or is_file or _VARIABLE.fullmatch(value) else SECRET


def is_sentence(text: str) -> bool:
    """Whether it starts as prose does, such as the prompt for another agent. SQL and commands do not."""
    return bool(_WORDS.match(text)) and not _SQL.match(text) and not is_known_program(text.split(None, 1)[0])


def visible(text: str) -> str:
    """Without control codes, other than line ends and tabs, and without halves of characters."""
    if text.isprintable():
        return text
    return "".join(
        char if char.isprintable() or char in "\n\t" else " " if char.isspace() else "?" for char in text
    )


@lru_cache(8192)
def _scrubbed(text: str, keeps_hashes: bool) -> str:
    if "@" in text:
        text = _LOGIN.sub(rf"\1{SECRET}", _URL_PASSWORD.sub(rf"\1{SECRET}", text))
    if "hooks" in text or "telegram" in text:
        text = _WEBHOOK.sub(rf"\1{SECRET}", text)
    if " " in text or "(" in text:
        text = _INTRODUCED.sub(rf"\1{SECRET}", _PRIVATE_KEY.sub(SECRET, text))
    if "=" in text or ":" in text:
        text = _without_named(text)
    return _CHUNK.sub(
        lambda chunk: chunk[0] if _DIGEST.match(text, chunk.start()) else _chunk(chunk[0], keeps_hashes), text
    )


def _without_named(text: str) -> str:
    """Settings, headers, queries and JSON: `password=x`, `X-Api-Key: x`, `?sig=x`, `"token": "x"`."""
    parts, done = [], 0
    for named in _NAMED.finditer(text):
        name, start = named[1], named.start()
        in_query = text[start - 1 : start] in ("?", "&")
        if start < done or not (names_credential(name) or (in_query and _IN_QUERY.fullmatch(name))):
            continue
        if _HIDDEN.match(text, named.end()):  # Cleaned before, so what follows is no part of the value.
            continue
        is_whole = start == 0 and "&" not in text  # The word is one setting, whose value may hold spaces.
        to_the_end = is_whole or (named[2] == ":" and named[0].startswith(f"{name}: "))
        value = _NUMBER_OR_CONSTANT.match(text, named.end()) if not to_the_end else None
        if value := value or (_REST_OF_LINE if to_the_end else _VALUE).match(text, named.end()):
            parts += [text[done : named.end()], hidden(value[0])]
            done = value.end()
    return "".join([*parts, text[done:]])


@lru_cache(8192)
def _chunk(chunk: str, keeps_hashes: bool) -> str:
    """Of a path or a URL, only the part that is a credential goes."""
    if "/" in chunk:
        return "/".join(_name(part, keeps_hashes) for part in without_key(chunk, SECRET).split("/"))
    return _name(chunk, keeps_hashes)


@lru_cache(8192)
def _name(name: str, keeps_hashes: bool) -> str:
    if len(name) < 16 or _UUID.fullmatch(name) or _IDENTIFIER.fullmatch(name):
        return name
    if keeps_hashes and all(len(part) < 16 or _HASH.fullmatch(part.strip(".")) for part in name.split("..")):
        return name
    return SECRET if looks_like_credential(name) or _LONG_HEX.search(name) else name
