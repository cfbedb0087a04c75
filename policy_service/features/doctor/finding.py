"""What a check has to say."""

from typing import Literal

from harness_policy.models import Model

Check = Literal[
    "configuration",
    "managed",
    "enforce",
    "disabled_rule",
    "suspended_rule",
    "rule_error",
    "no_command_text",
    "changed_rule",
    "policy_repo",
    "not_reloaded",
    "secret_file",
    "program",
    "store",
    "disk",
    "service",
    "retention",
    "hold",
    "hook",
    "source",
    "lag",
    "clock",
    "action",
    "notify",
    "schedule",
    "price",
    "hub",
    "member",
]


class DoctorFinding(Model):
    """A fault in the installation, with its remedy."""

    severity: Literal["failure", "warning"] = "warning"
    check: Check
    problem: str
    remedy: str

    @property
    def one_line(self) -> str:
        if self.problem.endswith(self.remedy):
            return self.problem
        return f"{self.problem}{' If so,' if self.problem.endswith('?') else ';'} {self.remedy}"


def failure(check: Check, problem: str, remedy: str) -> DoctorFinding:
    return DoctorFinding(severity="failure", check=check, problem=problem, remedy=remedy)


def warning(check: Check, problem: str, remedy: str) -> DoctorFinding:
    return DoctorFinding(check=check, problem=problem, remedy=remedy)
