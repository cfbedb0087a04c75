"""What a command asks of other hosts."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fleet_memory.calls.shell.programs.options import names, split_options
from fleet_memory.calls.shell.programs.wrappers import SHELLS, Invocation

_CURL_BODY = names(
    "-d -F -T --data --data-raw --data-binary --data-ascii --data-urlencode --form --form-string --json"
    " --upload-file"
)
_WGET_BODY = names("--post-data --post-file --body-data --body-file")
_CURL = _CURL_BODY | names(
    "-X -H -o -u -A -b -c -e -m -w -x -D -E -K --request --header --output --user --user-agent --cookie --url"
    " --cookie-jar --max-time --connect-timeout --write-out --retry --proxy --cacert --cert --key --resolve"
    " --unix-socket --retry-delay --dump-header --noproxy"
)
_WGET = _WGET_BODY | names("-O -o -P -T -t -U --method --header --output-document --timeout --tries")
_COPYING = names("cp sync mv rsync")
_CMDLETS = names("invoke-webrequest invoke-restmethod iwr irm")
_METHODS = names("GET HEAD OPTIONS POST PUT PATCH DELETE")
_LOOPBACK = re.compile(
    r"(?:\w+://)?(?:[^/@]*@)?(?:(?:[\w.-]+\.)?localhost|127(?:\.\d+){1,3}|0\.0\.0\.0|\[::1?\]|::1"
    r"|host\.docker\.internal|(?=:[\d/$]))(?:[:/?#]|$)|file:",
    re.I,
)
_HOST = re.compile(r"[a-z]+://|\$|[\w@-]+[.:][\w$]|\[|:|localhost", re.I)
_REMOTE_PATH = re.compile(r"[\w.@$-]{2,}:")
SSH_OPTIONS = names("-B -b -c -D -E -e -F -I -i -J -L -l -m -O -o -P -p -Q -R -S -W -w")
_INTERPRETER = re.compile(r"python[\d.]*|node|ruby|perl|php|fish|pwsh|iex|invoke-expression", re.I)
_DELETING_REQUEST = re.compile(
    r"/_delete_by_query|\bmutation\b[^{]{0,200}\{\s*\w{0,40}(?:[dD]elete|[dD]estroy)"
)


class Request(NamedTuple):
    """An HTTP request to another host."""

    method: str
    body: list[str]
    urls: list[str]

    @property
    def deletes(self) -> bool:
        return self.method == "DELETE" or any(
            _DELETING_REQUEST.search(text) for text in self.body + self.urls
        )

    @property
    def files(self) -> list[str]:
        """The words of its body that may name a file."""
        return [word.rpartition("@")[2].partition(";")[0] for word in self.body]


def request_of(invocation: Invocation) -> Request | None:
    """None for any other command, and for a request to this machine."""
    program, arguments = invocation.program.lower().removesuffix(".exe"), invocation.arguments
    if program in ("curl", "wget"):
        valued, bodies = (_CURL, _CURL_BODY) if program == "curl" else (_WGET, _WGET_BODY)
        options, operands = split_options(arguments, valued)
        if "--unix-socket" in options:
            return None
        method = options.get("-X") or options.get("--request") or options.get("--method", "")
        body = [value for name, value in options.items() if name in bodies]
        body += [word for word in arguments if body and "@" in word and word not in operands]
        operands.append(options.get("--url", ""))
    elif program in ("http", "https", "xh", "xhs"):
        options, operands = split_options(arguments, ("-a", "-o", "--auth", "--session"))
        method = operands.pop(0) if operands and operands[0].upper() in _METHODS else ""
        operands, body = (
            operands[:1],
            [word for word in operands[1:] if re.match(r"[\w-]*(?::?=(?!=)|@)", word)],
        )
        if "--offline" in options:
            return None
    elif program in _CMDLETS:
        named = {name.lower(): value for name, value in pairwise(arguments)}
        method, operands = named.get("-method", ""), [named.get("-uri") or "".join(arguments[:1])]
        body = [named[name] for name in ("-body", "-infile") if name in named]
    else:
        return None
    urls = [word for word in operands if _HOST.match(word) and not _LOOPBACK.match(word)]
    return Request(method.upper(), body, urls) if urls else None


def sends_data(invocation: Invocation, request: Request | None, has_input: bool) -> bool:
    """`has_input` says whether a pipe or a file feeds it."""
    program, subcommand, arguments = invocation[:3]
    if request:
        is_fed = has_input and program in ("http", "https", "xh")
        return bool(request.body) or is_fed or any("$(" in url.partition("?")[2] for url in request.urls)
    if program in ("scp", "rsync", "rclone"):
        target = "".join(split_options(arguments, ("-e", "-i", "-P", "-o", "--exclude"))[1][1:][-1:])
        return is_remote_path(target) and "--dry-run" not in arguments
    if program in ("nc", "ncat", "netcat", "socat", "telnet", "ssh", "sftp", "ftp", "mail", "sendmail"):
        hosts = [word.removeprefix("TCP:") for word in arguments]
        return has_input and not any(map(_LOOPBACK.match, hosts)) and {"-l", "-z", "-U"}.isdisjoint(arguments)
    if program in ("aws", "gsutil", "gcloud") and not _COPYING.isdisjoint(arguments[:3]):
        return _uploads(arguments)
    return (program, subcommand) == ("gh", "gist") and arguments[:1] == ["create"]


def _uploads(arguments: Sequence[str]) -> bool:
    """A copy's source comes first. One with no `/` or `.` is known by the bucket's coming last."""
    paths = [word for word in arguments if "/" in word or "." in word]
    if not paths or not paths[0].startswith(("s3:", "gs:")):
        return True
    at = arguments.index(paths[0])
    is_last = all(word.startswith("--") for word in arguments[at + 1 : at + 2])
    return is_last and arguments[at - 1] not in _COPYING


def is_remote_path(word: str) -> bool:
    return bool(_REMOTE_PATH.match(word)) and not _LOOPBACK.match(word)


def runs_its_input(invocation: Invocation) -> bool:
    """Whether it is a shell or an interpreter that is given no program but its standard input."""
    if invocation.program not in SHELLS and not _INTERPRETER.fullmatch(invocation.program):
        return False
    options, operands = split_options(invocation.arguments, ("-o",), leading=True)
    if invocation.program in SHELLS and "-s" in options:
        return True
    return operands[:1] in ([], ["-"], ["/dev/stdin"]) and options.keys().isdisjoint(("-c", "-n", "-m", "-p"))
