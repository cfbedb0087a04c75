"""Which words of a command are credentials or an author's text, by the program that is given them."""

import re
from functools import lru_cache
from typing import NamedTuple

from fleet_memory.calls.scrub import LEFT_OUT, SECRET, hidden, is_sentence, scrubbed
from fleet_memory.calls.shell.programs.options import names
from harness_policy.credentials import has_known_extension, names_credential


class _Options(NamedTuple):
    """A program's options whose value is not kept, beside those that their name gives away."""

    secret: frozenset[str] = frozenset()
    text: frozenset[str] = frozenset()
    login: frozenset[str] = frozenset()
    """They take `user:password`."""
    switches: str = ""
    """The letters that may stand before one of them in a cluster."""


_NONE = _Options()
_P = _Options(names("-p"))
_MYSQL = names("mysql mysqldump mysqladmin mysqlimport mysqlsh mariadb mariadb-dump 7z 7za unrar rar")
"""Their `-p` takes a value only if it is attached."""
_OPTIONS = {
    **dict.fromkeys(_MYSQL | names("sshpass mongo mongosh mongodump mongorestore twine login"), _P),
    **dict.fromkeys(names("redis-cli valkey-cli"), _Options(names("-a"))),
    **dict.fromkeys(
        names("sqlcmd bcp zip unzip mosquitto_pub mosquitto_sub ipmitool"), _Options(names("-P"))
    ),
    **dict.fromkeys(names("ldapsearch ldapadd ldapmodify"), _Options(names("-w"))),
    **dict.fromkeys(names("http https xh"), _Options(login=names("-a"))),
    **dict.fromkeys(names("git hg svn jj"), _Options(text=names("-m"), switches="aqsSnvefiupk")),
    **dict.fromkeys(names("glab tea"), _Options(text=names("-m -t -d"))),
    "gh": _Options(text=names("-t -b -n -c --desc")),
    **dict.fromkeys(names("npm pnpm yarn"), _Options(text=names("-m"))),
    "curl": _Options(names("-b"), login=names("-u -U --user --proxy-user"), switches="sSfLkivIG"),
    "smbclient": _Options(login=names("-U --user")),
    "ssh-keygen": _Options(names("-N -P")),
    "openssl": _Options(names("-k -K -passin -passout -hmac")),
    "keytool": _Options(names("-storepass -keypass")),
    "security": _Options(names("-w -p")),
}
_TEXT = names("--message --body --title --notes --subject --description --comment --prompt --trailer")
_SECRET = names("--requirepass --secret-string --oauth2-bearer --value")
_ENVIRONMENT = names("-e --env --build-arg --set-env-vars --from-literal --var -var")
_DECLARING = names("export declare local readonly typeset env")
_STORES = names("secret secrets kv env config:set")
"""After these subcommands, `name=value` stores a value."""
_TAKES_VARIABLES = names("make gmake just task")
"""`make deploy ENV=prod` says what is done."""
_SETS = names("set add config put setenv")
_LOGS_IN = {"redis-cli": "auth", "vault": "login"}
_ASSIGNMENT = re.compile(r"[A-Za-z_][\w.-]*\+?=")
_SHOUTED_ASSIGNMENT = re.compile(r"[A-Z_][A-Z\d_]*=")
_OPTION = re.compile(r"-[A-Za-z]|--(?:[a-z][a-z-]*+(?:=.*)?)?", re.S)
"""Where a value was expected, it shows that the option before it was a switch."""
_FIELD = re.compile(r"(?:body|title|message|content|description)=")
_GIT_SWITCHED = names("branch checkout switch revert cherry-pick diff log show rebase")
"""Their `-m` gives no message."""
_GIT_WORDY = names("commit tag merge stash notes")


def public_words(words: list[str]) -> list[str]:
    """A word that names a program, as in `kubectl exec db -- mysql`, brings that program's options in."""
    program = words[0].rpartition("/")[2]
    options, of = _OPTIONS.get(program, _NONE), program
    keeps_hashes = program in ("git", "gh", "glab")
    declares = program in _DECLARING
    kept, fate = [scrubbed(words[0])], ""
    for index, word in enumerate(words[1:], 1):
        if fate and not _OPTION.fullmatch(word):
            kept.append(_value(word, fate))
            fate = ""
        elif word[:1] == "-":
            public, fate = _public_option(word, options, of)
            kept.append(public)
        else:
            declares = declares or word in _STORES
            kept.append(_operand(word, program, keeps_hashes, declares))
            fate = "secret" if _introduces_secret(words, index) else ""
            if word in _OPTIONS and of not in ("git", "gh", "glab"):
                options, of = _OPTIONS[word], word
            elif of == "git" and word in _GIT_SWITCHED and _GIT_WORDY.isdisjoint(words[:index]):
                options = _NONE
    return kept


@lru_cache(4096)
def _public_option(word: str, options: _Options, program: str) -> tuple[str, str]:
    """What is kept of it, and what becomes of the next word."""
    name, value, fate = _option(word, options, program)
    return name + _value(value, fate) if fate and value else scrubbed(word), "" if value else fate


def _option(word: str, options: _Options, program: str) -> tuple[str, str, str]:
    """The option, the value attached to it, and what becomes of its value."""
    name, equals, value = word.partition("=")
    if fate := _fate(name, options):
        return name + equals, value, "" if program in _MYSQL and word == "-p" else fate
    if word[:2] == "-H" and ":" in word:
        return "-H", word[2:], "header"
    if word[1:2] != "-":
        rest = word[1:].lstrip(options.switches)
        if rest and (fate := _fate(f"-{rest[0]}", options)):
            return word[: len(word) - len(rest) + 1], rest[1:], fate
    return word, "", ""


def _fate(option: str, options: _Options) -> str:
    if option in options.text or option in _TEXT:
        return "text"
    if option in ("--key-id", "--secret-id"):  # They name what holds the secret.
        return ""
    if option == "--key":
        return "key"
    if option in options.login:
        return "login"
    if option in options.secret or option in _SECRET or (len(option) > 3 and names_credential(option)):
        return "secret"
    return "variable" if option in _ENVIRONMENT else ""


def _value(word: str, fate: str) -> str:
    if fate == "variable":
        assignment = _ASSIGNMENT.match(word)
        return _emptied(assignment[0]) if assignment else scrubbed(word)
    # A key may be that of an object in a bucket, or a certificate's file.
    if fate == "header" or (fate == "key" and has_known_extension(word)):
        return scrubbed(word)
    if fate == "login":
        user, *password = re.split("[:%]", word, maxsplit=1)
        return f"{scrubbed(user)}:{SECRET}" if password and password[0] else hidden(word)
    return LEFT_OUT if fate == "text" else hidden(word)


@lru_cache(4096)
def _operand(word: str, program: str, keeps_hashes: bool, declares: bool) -> str:
    if "=" in word:
        assignment = (_ASSIGNMENT if declares else _SHOUTED_ASSIGNMENT).match(word)
        if assignment and program not in _TAKES_VARIABLES:
            return _emptied(assignment[0])
        if program in ("gh", "glab") and (field := _FIELD.match(word)):
            return field[0] + LEFT_OUT
    if is_sentence(word):
        return LEFT_OUT
    return scrubbed(word, keeps_hashes=keeps_hashes)


def _emptied(assignment: str) -> str:
    return scrubbed(assignment[:-1]) + "=" + (SECRET if names_credential(assignment[:-1]) else LEFT_OUT)


def _introduces_secret(words: list[str], index: int) -> bool:
    """`config set password X`, `redis-cli auth X`, `vault login X`, `htpasswd -b FILE USER X`."""
    word, program = words[index], words[0]
    if program == "htpasswd":
        return index == len(words) - 2
    if word == "requirepass" or (program in _LOGS_IN and word.lower() == _LOGS_IN[program]):
        return True
    before = words[max(index - 3, 0) : index]
    return not _SETS.isdisjoint(before) and "=" not in word and before[-1] != "add" and names_credential(word)
