"""Whether a word looks like a credential, by its text alone. Every tool call passes through here."""

import re
from functools import lru_cache

# A format has a start of its own. Tokens without one are found by their randomness.
_TOKEN = re.compile(
    r"""(?<![A-Za-z0-9])(?:
        gh[pousr]_[A-Za-z0-9]{16} | github_pat_\w{20} | GR1348941[\w-]{20}
      | gl(?:pat|dt|rt|ft|ptt|cbt|oas|imt|soat|ffct|agent)-[\w-]{16}
      | (?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{12} | AIza[\w-]{30} | ya29\.[\w-]{20} | GOCSPX-[\w-]{20}
      | sk-(?:ant|proj|svcacct|admin|live|test|or)-[\w-]{12} | sk-[A-Za-z0-9]{20}
      | [sr]k_(?:live|test|prod)_[A-Za-z0-9]{8} | xox[abeoprs]-[\w-]{10} | xapp-\d-[\w-]{10}
      | (?:npm|hf|whsec|gsk|dop_v1|doo_v1|shpat|shpss|lin_api|sbp|glsa|ntn|pul|dapi)[_-]?(?=[a-z]*+[A-Z0-9])
        [A-Za-z0-9]{30}
      | pypi-AgE[\w-]{20} | SG\.[\w-]{16,32}\.[\w-]{16} | hv[sb]\.[\w-]{24} | dp\.(?:pt|st)\.[\w.-]{30}
      | AGE-SECRET-KEY-1 | eyJ[\w-]{8,2000}\.eyJ | PRIVATE\ KEY-----
    )""",
    re.X | re.A,
)
# A path's normal form has one slash after the scheme.
_LOGIN = re.compile(r"(?:^|/)[^/:@\s]*+:[^/@\s]++@|:/[^/:@\s]*+:[^@\s]{1,200}@")
_SETTING = re.compile(r"(?<![\w.-])([\w.-]++)=[^=]")
_RUN = re.compile(r"[A-Za-z0-9]{16,}")
_ENCODED = re.compile(r"[A-Za-z0-9+/_-]{20,}={0,2}")
_HEX = re.compile(r"[0-9a-f-]+|[0-9A-F-]+")
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
_CONSONANTS = re.compile(r"[b-df-hj-np-tv-xz]{7}|q[^u]\w*q[^u]", re.I)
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
    if _TOKEN.search(word):
        return True
    if _HEX.fullmatch(word):
        return not word.replace("-", "").isdigit()
    if _ENCODED.fullmatch(word) and sum(map(str.isupper, word)) * 5 > len(word) and _is_random(word):
        return True
    return any(
        _is_random(run) and not run.isalpha() and not _HEX.fullmatch(run)
        for run in _RUN.findall(word)
        if len(run) >= 20
    ) or bool(_RUN.fullmatch(word) and (_is_random(word) or _CONSONANTS.search(word)))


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
