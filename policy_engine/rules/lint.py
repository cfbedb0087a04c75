"""The result of checking rule files."""

from typing import Self

from aggregates.model import Model
from policy_engine.rules.load import RuleFile
from policy_engine.rules.problem import Problem


class RuleCheck(Model):
    rule: str
    path: str
    ok: bool
    hash: str | None
    errors: list[Problem]
    warnings: list[Problem]

    @classmethod
    def of(cls, file: RuleFile) -> Self:
        return cls(
            rule=file.name,
            path=file.origin.path,
            ok=file.rule is not None,
            hash=file.rule.hash if file.rule else None,
            errors=list(file.errors),
            warnings=list(file.warnings),
        )


class Lint(Model):
    ok: bool
    rules: list[RuleCheck]
