import subprocess

import pytest

from fleet_memory.calls.classify import Classifier
from fleet_memory.calls.places import Place, Places, repo_key
from fleet_memory.settings import SourceSettings

KEY = "forge.example/acme/shop"


def git(folder, *arguments):
    command = ["git", "-C", folder, "-c", "user.name=Ann", "-c", "user.email=ann@example.org", *arguments]
    subprocess.run(command, check=True, capture_output=True)


def locate(cwd, remote="", start="", **aliases):
    return Places(SourceSettings(**aliases)).locate(str(cwd), remote, str(start))


@pytest.fixture
def shop(tmp_path):
    folder = tmp_path.resolve() / "shop"
    (folder / "web").mkdir(parents=True)
    git(folder, "init")
    git(folder, "remote", "add", "origin", "https://ann:secret@forge.example:8443/acme/shop.git")
    return folder


@pytest.mark.parametrize(
    ("url", "key"),
    [
        ("git@forge.example:acme/shop.git", KEY),
        ("ssh://git@Forge.Example:2222/acme/shop", KEY),
        ("https://ann:p@ss@forge.example/acme/shop.git/?token=1", KEY),
        ("https://forge.example/acme/team/shop", "forge.example/acme/team/shop"),
        ("https://ann:pa/ss@forge.example/acme/shop", ""),
        ("/srv/git/shop.git", ""),
        ("file:///srv/git/shop.git", ""),
    ],
)
def test_repo_keys(url, key):
    assert repo_key(url) == key


def test_a_subfolder_resolves_to_its_checkout_whatever_the_transcript_says(shop):
    assert locate(shop / "web", "git@old.example:a/b") == Place(
        str(shop / "web"), str(shop), KEY, "shop", folder=str(shop), source=KEY
    )
    assert locate(shop / "removed", start=shop).repo == KEY


def test_a_worktree_has_its_own_root_and_the_same_repo(shop):
    tree = shop.parent / "hotfix"
    git(shop, "commit", "--allow-empty", "-m", "Start")
    git(shop, "worktree", "add", tree)
    assert locate(tree) == Place(str(tree), str(tree), KEY, "shop", folder=str(shop), source=KEY)
    removed = str(shop / ".claude/worktrees/agent-1")
    assert locate(removed) == Place(removed, removed, KEY, "shop", folder=str(shop), source=KEY)


def test_the_default_branch_is_the_remotes(shop):
    git(shop, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/trunk")
    assert locate(shop).default_branches == ("trunk",)


def test_no_remote_and_no_repository(shop):
    git(shop, "remote", "remove", "origin")
    (shop / "web" / ".git").mkdir()
    assert locate(shop / "web").repo == "local/shop"


@pytest.mark.parametrize(
    ("cwd", "remote", "start", "root", "repo"),
    [
        ("/gone/shop/", "", "", "/gone/shop", "local/shop"),
        ("file:///gone/my%20shop", "", "", "/gone/my shop", "local/my shop"),
        ("/gone/shop/web", "git@forge.example:acme/shop", "/gone/shop", "/gone/shop", KEY),
        ("/gone/shop2", "git@forge.example:acme/shop", "/gone/shop", "/gone/shop2", "local/shop2"),
        (
            "/gone/shop/.claude/worktrees/a/web",
            "",
            "/gone/shop",
            "/gone/shop/.claude/worktrees/a",
            "local/shop",
        ),
        ("/gone/a\0\ud800", "", "", "/gone/a\0\ud800", "local/a?"),
        ("", "", "", "", ""),
    ],
    ids=ascii,
)
def test_folders_that_are_gone(cwd, remote, start, root, repo):
    place = locate(cwd, remote, start)
    assert (place.root, place.repo) == (root, repo)


def test_a_relative_folder_is_not_ours(shop, monkeypatch):
    monkeypatch.chdir(shop)
    place = locate("web")
    assert place.repo == "local/web"
    call = Classifier(SourceSettings()).edit(["a.ts", "/x/web/b.ts"], place, "")
    assert (call.paths, call.flags) == (("a.ts", "b.ts"), ("code-edit",))


def test_aliases_join_keys():
    assert locate("/gone/shop", repo_aliases={"local/shop": KEY}).repo == KEY


@pytest.mark.parametrize(
    "extension", ["refStorage = reftable", "objectFormat = sha256", "partialClone = origin"]
)
def test_a_checkout_that_libgit2_cannot_open_keeps_its_repo(shop, extension):
    with (shop / ".git/config").open("a") as config:
        config.write(f"[core]\nrepositoryformatversion = 1\n[extensions]\n{extension}\n")
    assert locate(shop / "web").repo == KEY
