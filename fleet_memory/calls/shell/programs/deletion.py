"""Recursive deletion, by how far it reaches, and writing over disks."""

import posixpath
import re
from itertools import takewhile
from typing import NamedTuple

from fleet_memory.calls.files import UNKNOWN_FOLDER, in_repo, is_home, is_temporary, resolve
from fleet_memory.calls.places import Place, is_within
from fleet_memory.calls.shell.programs.options import names, split_options
from fleet_memory.calls.shell.programs.wrappers import Invocation
from harness_policy.credentials import has_known_extension

_WINDOWS_REMOVERS = names("remove-item ri rm rd rmdir del erase")
_WINDOWS_RECURSE = re.compile(r"/s|-r(?:e(?:c(?:u(?:r(?:se?)?)?)?)?)?(?::\$true)?", re.I)
_FIND_TESTS = re.compile(
    r"-(?:i?(?:name|path|regex|wholename)|[acm](?:time|min)|newer\w*|size|empty|user|perm)"
)
_RSYNC = names("-e -f --rsh --exclude --include --filter --exclude-from --include-from --files-from")
_EVERYTHING = re.compile(r"(?:(?:^|(?<=/))(?:\*+|\.\*|\*\.\*|\.\[[!^]\.\]\*|\.\?\?\*)/?)+$")
_BRACES = re.compile(r"\{([^{}]*,[^{}]*)\}")
_ROOT_OF_REPO = "$(git rev-parse --show-toplevel)"
_HISTORY = re.compile(r"\.git(?:\*|/(?:objects|refs)(?:/pack|/heads)?)?")
_REBUILT = names(
    "node_modules __pycache__ dist build target out coverage .venv venv .next .nuxt .turbo .cache .tox"
    " .gradle .pytest_cache .mypy_cache .ruff_cache tmp cache"
)
_CACHE = re.compile(r"/(?:\.cache|Library/Caches)/.|/Xcode/DerivedData|/\.npm/_|^/var/lib/apt/lists")
_SYSTEM = re.compile(r"/+(?:bin|boot|etc|home|lib|opt|root|srv|usr|var|~)?")
_DISK = re.compile(
    r"/dev/(?:(?:[shv]|xv)d[a-z]|nvme\d|mmcblk\d|r?disk\d|md\d|dm-\d|mapper/|disk/|vg\w*/)|//\./PhysicalDrive",
    re.I,
)
_WRITES_DISK = names(
    "mke2fs mkswap mkdosfs mkntfs shred blkdiscard tee fdisk gdisk cfdisk sfdisk pvcreate pvremove"
)
_ONLY_LOOKS = names("-l --list -n --no-act -d --dump -J --json --dry-run --help")
_WRITES_DISK_WITH = {
    "wipefs": names("-a --all -o --offset -af -fa"),
    "sgdisk": names("-Z -z -o -d --zap --zap-all --clear --delete"),
    "parted": names("mklabel mktable mkpart rm"),
    "cryptsetup": names("luksFormat erase luksErase"),
    "nvme": names("format sanitize"),
    "badblocks": names("-w -wsv -svw"),
    "hdparm": names("--security-erase --security-erase-enhanced"),
    "mdadm": names("--zero-superblock --create"),
}
_ERASES = re.compile(
    r"diskutil (?:\w+ )?(?:erase|zero|random|secureerase|reformat|partition)|format-volume|clear-disk"
)


class Deletion(NamedTuple):
    """A folder that is deleted from, at any depth."""

    path: str
    is_whole: bool = True


def deletions(invocation: Invocation, feeder: Invocation | None) -> list[Deletion]:
    """`feeder` is the command whose output it is given."""
    program, arguments = invocation.program.lower(), invocation.arguments
    if program == "find":
        runs_rm = "rm" in arguments and not {"-exec", "-execdir"}.isdisjoint(arguments)
        return _found(arguments) if runs_rm or "-delete" in arguments else []
    if program == "rsync":
        options, operands = split_options(arguments, _RSYNC)
        deletes = any(name.startswith("--del") and name != "--delay-updates" for name in options)
        if not deletes or len(operands) < 2 or options.keys() & {"-n", "--dry-run", "--list-only"}:
            return []
        source = operands[0]  # Without a last slash, it becomes a folder in the target.
        below = "" if source.endswith(("/", ".")) else posixpath.basename(source)
        return [Deletion(posixpath.join(operands[-1], below))]
    if program in ("rimraf", "shred", "srm"):
        return [Deletion(path) for path in split_options(arguments, ("-n", "-s"))[1]]
    if program not in _WINDOWS_REMOVERS or "-whatif" in map(str.lower, arguments) or "--help" in arguments:
        return []
    if program == "rm" and feeder and feeder.program == "find" and "xargs" in invocation.programs:
        return _found(feeder.arguments)
    if program == "rm":
        if feeder and "xargs" in invocation.programs:
            given, paths = split_options(feeder.arguments)
            if feeder.program == "echo" or (feeder.program == "ls" and "-d" in given):
                arguments = [*arguments, *paths]
        options, operands = split_options([word for word in arguments if word.lower() != "-force"])
        is_recursive = any(
            name in ("-r", "-R") or (name[2:] and "--recursive".startswith(name)) for name in options
        )
    else:
        is_recursive = any(map(_WINDOWS_RECURSE.fullmatch, arguments))
        operands = [
            word.rstrip(",")
            for word in arguments
            if word[:1] != "-" and word.lower() not in ("/s", "/q", "/f")
        ]
        if valued := [
            n for n, word in enumerate(arguments[:-1]) if word.lower() in ("-erroraction", "-ea", "-exclude")
        ]:
            operands = [word for word in operands if word not in {arguments[n + 1] for n in valued}]
    is_whole = {"-include", "-filter"}.isdisjoint(map(str.lower, arguments))
    return (
        [Deletion(each, is_whole) for path in operands for each in _alternatives(path)]
        if is_recursive
        else []
    )


def is_beyond_repair(deletion: Deletion, folder: str, place: Place) -> bool:
    """Whether it takes the home folder, the repository or its history, or reaches outside the repository."""
    path, is_whole = _resolved(deletion, folder, place)
    if path == UNKNOWN_FOLDER or (is_temporary(f"{path}/") and not is_temporary(f"{place.root}/")):
        return False
    roots = [root for root in (place.root, place.folder) if root and not is_home(root)]
    if any(is_within(root, path) for root in roots if not is_temporary(root) or root.count("/") > 1):
        return is_whole or (path not in roots and not is_temporary(path) and "$" not in deletion.path[1:])
    for root in roots:
        if is_within(path, root):
            return is_whole and bool(_HISTORY.fullmatch(path[len(root) + 1 :]))
    if (
        is_temporary(path)
        or _CACHE.search(path)
        or (in_repo(path, place) is not None and not is_home(place.root))
    ):
        return False
    name = posixpath.basename(path)
    if has_known_extension(name) and name[0] not in ".*":
        return False  # It is one file.
    # After `cd`, it is the build output of that project. `~` may stand for the folder above this one.
    is_near = deletion.path[:1] not in "/~" and ".." not in deletion.path
    return not (name in _REBUILT and (is_near or (path.startswith("/~/") and f"/{place.project}/" in path)))


def remote_loss(deletion: Deletion, folder: str) -> str:
    """The flag for a deletion on another machine or in a container, where no repository is known."""
    path, is_whole = _resolved(deletion, folder, Place("", "", "", ""))
    if is_whole and (_SYSTEM.fullmatch(path) or is_home(path)):
        return "wipes-files"
    is_spared = is_temporary(path) or _CACHE.search(path) or not _REBUILT.isdisjoint(path.split("/"))
    return "destroys-infrastructure" if is_whole and path[:1] == "/" and not is_spared else ""


def writes_disk(invocation: Invocation, outputs: list[str]) -> bool:
    """`outputs` are the files that its output is sent to."""
    program, arguments = invocation.program, invocation.arguments
    if program == "dd":
        outputs = [*outputs, *(word[3:] for word in arguments if word.startswith("of="))]
    elif program in ("cp", "ddrescue"):
        outputs = [*outputs, *split_options(arguments)[1][1:]]
    elif program in _WRITES_DISK or program.startswith(("mkfs", "newfs")):
        looks = _ONLY_LOOKS - {"-n"} if program in ("shred", "mkfs.vfat", "mkfs.fat") else _ONLY_LOOKS
        outputs = [*outputs, *arguments] if looks.isdisjoint(arguments) else outputs
    elif not _WRITES_DISK_WITH.get(program, frozenset()).isdisjoint(arguments):
        outputs = outputs if {"-n", "--no-act", "--pretend"}.intersection(arguments) else arguments
    elif _ERASES.match(" ".join([program, *arguments[:2]]).lower()):
        return "-whatif" not in map(str.lower, arguments)
    return any(map(_DISK.match, outputs))


def _found(arguments: list[str]) -> list[Deletion]:
    words = [word for word in arguments if word not in ("-H", "-L", "-P")]
    starts = list(takewhile(lambda word: word[:1] not in "-(!", words)) or ["."]
    return [Deletion(start, not any(map(_FIND_TESTS.fullmatch, words))) for start in starts]


def _alternatives(path: str) -> list[str]:
    braces = _BRACES.search(path[:1024])
    if not braces:
        return [path] if path else []
    return [path[: braces.start()] + each + path[braces.end() :] for each in braces[1].split(",")[:16]]


def _resolved(deletion: Deletion, folder: str, place: Place) -> Deletion:
    """All that is in a folder counts as the folder. Before a variable, the folder is known."""
    path = deletion.path[:1024].replace("%USERPROFILE%", "~").replace(_ROOT_OF_REPO, place.root or "$")
    path = (
        path.replace("$(pwd)", ".")
        .replace("`pwd`", ".")
        .replace("$USER", "user")
        .replace("$(whoami)", "user")
    )
    if open_part := re.search(r"[$`%]|\{\}", path):
        known = path[: path.rfind("/", 0, open_part.start()) + 1]
        return Deletion(resolve(known, folder, place) if known.strip("/") else UNKNOWN_FOLDER, False)
    return Deletion(resolve(_EVERYTHING.sub("", path) or ".", folder, place), deletion.is_whole)
