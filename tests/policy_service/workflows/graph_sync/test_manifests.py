import pytest

from policy_service.workflows.graph_sync.manifests import is_manifest, read_manifest

GO = """module x.example/m

go 1.22
require x.example/one v1.0.0 // indirect
require (
\tx.example/two v2.0.0
\tx.example/three v3.0.0
)
replace x.example/two => x.example/fork v2.0.1
"""
NPM = """{"dependencies": {"a": "^1", "b": "git+https://user:secret@x.example/b"},
"devDependencies": {"a": "^2"}}"""
PYTHON = """[project]
dependencies = ["Some_Name[x]>=1,<2; os_name == 'posix'", "bare"]
[dependency-groups]
dev = ["pytest==9", {include-group = "other"}]
[tool.poetry.dependencies]
python = "^3.11"
rich = {version = "^13"}
"""
CASES = {
    "go.mod": (
        GO,
        {
            "go/x.example/one": "v1.0.0",
            "go/x.example/two": "x.example/fork v2.0.1",
            "go/x.example/three": "v3.0.0",
        },
    ),
    "web/package.json": (NPM, {"npm/a": "^1 | ^2", "npm/b": "git+https://x.example/b"}),
    "pyproject.toml": (
        PYTHON,
        {"pypi/some-name": "<2,>=1", "pypi/bare": "*", "pypi/pytest": "==9", "pypi/rich": "^13"},
    ),
}


@pytest.mark.parametrize("path", CASES)
def test_versions_are_read_however_the_file_was_saved(path):
    text, versions = CASES[path]
    assert read_manifest(path, text.encode()) == versions
    assert read_manifest(path, text.replace("\n", "\r\n").encode("utf-8-sig")) == versions


@pytest.mark.parametrize("content", [b"[]", b'{"dependencies": {"a": 1}}', b'{"dependencies": [1]}', b"\xff"])
def test_a_faulty_manifest_is_a_value_error(content):
    with pytest.raises(ValueError, match=r"usual form|decode"):
        read_manifest("package.json", content)


def test_vendored_code_s_manifests_are_not_the_repo_s():
    paths = ["web/package.json", "node_modules/a/package.json", "vendor/go.mod", "other.json"]
    assert list(filter(is_manifest, paths)) == ["web/package.json"]


def test_a_key_that_would_stall_the_parser_is_refused():
    with pytest.raises(ValueError, match="more than 32 parts"):
        read_manifest("pyproject.toml", b"a." * 100 + b"a = 1")
