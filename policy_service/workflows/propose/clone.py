"""The policy repo as a proposal sees it: rules at a commit, pull requests' heads, and our own commits."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Self

from pygit2 import Tree
from pygit2 import hash as blob_id

from backtest.evidence.verify import MAX_PACKET_BYTES, parse_rule_packet
from backtest.testing.files import MAX_TEST_BYTES
from harness_policy.errors import RefusedError
from policy_engine.rules.load import RuleFile, load_rule
from policy_engine.rules.rule import Rule
from policy_engine.rules.source import MAX_RULE_BYTES, RuleText
from policy_service.workflows.git import Clone

_TRAILERS = re.compile(r"^Proposed-by: (\S+)\nProposal-revision: ([0-9]{1,9})$", re.MULTILINE)


@dataclass(frozen=True)
class Trailers:
    """A commit's last lines. Anyone can write a body, but these take the right to push."""

    proposer: str
    revision: int
    """1 for a pull request's first commit."""

    @classmethod
    def read(cls, message: str) -> Self | None:
        found = _TRAILERS.search(message)
        return cls(found[1], int(found[2])) if found else None

    def message(self, rule: str) -> str:
        """It holds no text of the rule's, since a forge acts on `fixes #1` in a commit."""
        return (
            f"{'Propose' if self.revision == 1 else 'Revise'} the rule {rule}\n\n"
            f"Proposed-by: {self.proposer}\n"
            f"Proposal-revision: {self.revision}\n"
        )


@dataclass(frozen=True)
class OwnCommit:
    """A commit that `rules propose` made."""

    id: str
    trailers: Trailers


class ProposalClone(Clone):
    """A clone of the policy repo, in which proposals are read and committed."""

    def fetch_heads(self, numbers: Iterable[int]) -> dict[int, str]:
        """The forge keeps a pull request's last commit, even after its branch is deleted or used again."""
        names = {number: f"refs/pull/{number}/head" for number in numbers}
        if names:
            with self._connection("fetch pull requests from") as (remote, login):
                remote.fetch([f"+{ref}:{ref}" for ref in names.values()], callbacks=login, proxy=self._proxy)
        found = {number: self.repository.references.get(name) for number, name in names.items()}
        return {number: str(reference.target) for number, reference in found.items() if reference}

    def rule_text_at(self, commit: str, name: str) -> RuleText | None:
        return self._text_at(commit, f"rules/{name}.toml", MAX_RULE_BYTES)

    def rule_at(self, commit: str, name: str) -> RuleFile | None:
        """None unless it is there and loads."""
        text = self.rule_text_at(commit, name)
        file = load_rule(text) if text else None
        return file if file and file.rule else None

    def tests_at(self, commit: str, name: str) -> RuleText | None:
        return self._text_at(commit, f"tests/{name}.toml", MAX_TEST_BYTES)

    def expressions_at(self, commit: str) -> dict[str, Rule]:
        """Rules by their expression hashes."""
        paths = map(PurePosixPath, self.list_folder(commit, "rules"))
        files = (self.rule_at(commit, path.stem) for path in paths if path.suffix == ".toml")
        return {file.rule.expression_hash: file.rule for file in files if file and file.rule}

    def own_commits(self, tip: str) -> Iterator[OwnCommit]:
        """Newest first, passing over those that people added."""
        return (OwnCommit(commit, trailers) for commit, trailers in self._lineage(tip) if trailers)

    def previous_version(self, tip: str, rule: Rule, text: str) -> RuleFile | None:
        """The newest version in an open pull request that does not act just as `rule` does."""
        last = next(self.own_commits(tip), None)
        if last and (ours := self.rule_at(last.id, rule.name)) and ours.origin.text == text:
            tip = last.id  # what a reviewer has made of this version did not come before it
        for commit, trailers in self._lineage(tip):
            file = self.rule_at(commit, rule.name)
            if file and file.rule and file.rule.hash != rule.hash:
                return file
            if not file or (trailers and trailers.revision == 1):
                break
        return None

    def branching_point(self, tip: str, base: str) -> str:
        """The newest commit of `base` that `tip` builds on."""
        return str(self.repository.merge_base(tip, base) or base)

    def unlabelled_evidence(self, commit: str, base: str, name: str) -> set[str]:
        """The paths that only packets with the fleet's real names use, and that are not merged."""
        folder, unlabelled, labelled = f"evidence/{name}", set[str](), set[str]()
        for entry in self.list_folder(commit, folder):
            with suppress(RefusedError):
                packet = parse_rule_packet(
                    self.read_file(commit, f"{folder}/{entry}", MAX_PACKET_BYTES) or b""
                )
                paths = (entry, *(artifact.path for artifact in packet.artifacts))
                (labelled if packet.label_key else unlabelled).update(f"{folder}/{path}" for path in paths)
        here, merged = (self.repository[each].peel(Tree) for each in (commit, base))
        return {
            path
            for path in unlabelled - labelled
            if self.root + path in here and self.root + path not in merged
        }

    def ever_held_unlabelled_evidence(self, tip: str, base: str, name: str) -> bool:
        walk = self.repository.walk(tip)
        walk.hide(base)
        return any(self.unlabelled_evidence(str(commit.id), base, name) for commit in walk)

    def holds(self, commit: str, files: Mapping[str, str]) -> bool:
        tree = self.repository[commit].peel(Tree)
        ids = {self.root + path: blob_id(text.encode()) for path, text in files.items()}
        return all(path in tree and tree[path].id == wanted for path, wanted in ids.items())

    def commit_afresh(self, files: Mapping[str, str], base: str, old_tip: str | None, message: str) -> str:
        """`base` with `files`. It descends from an old branch without its content, so no force is needed."""
        if old_tip is None or self.is_ancestor(old_tip, base):
            parents = [base]
        else:
            parents = [old_tip] if self.is_ancestor(base, old_tip) else [old_tip, base]
        return self.commit(files, parents, message, base=base)

    def _lineage(self, tip: str) -> Iterator[tuple[str, Trailers | None]]:
        walk = self.repository.walk(tip)
        walk.simplify_first_parent()
        for commit in walk:
            yield str(commit.id), Trailers.read(commit.raw_message.decode(errors="replace"))

    def _text_at(self, commit: str, path: str, max_bytes: int) -> RuleText | None:
        with suppress(RefusedError, UnicodeDecodeError):
            if (content := self.read_file(commit, path, max_bytes)) is not None:
                return RuleText(path=path, text=content.decode("utf-8-sig").replace("\r\n", "\n"))
        return None
