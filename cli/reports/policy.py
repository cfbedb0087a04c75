"""What `init`, `policy init` and `policy sync` did, in the terminal."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

from cli.output import complain
from fleet_memory.agents.table import agent_titles
from harness_policy.text import counted, printable, shell_word

if TYPE_CHECKING:
    from policy_service.workflows.init import FirstConfig, NewPolicyFolder, NewPolicyRepo
    from policy_service.workflows.sync import Sync

_SHORT_COMMIT = 12


def print_first_config(result: "FirstConfig") -> None:
    print(f"Wrote {printable(result.path)}. It enforces nothing.")
    if result.sources:
        print(f"It follows the transcripts in {printable(', '.join(result.sources))}.")
        print("Next: `harness ingest`, then `harness rules backtest`.")
    else:
        print(f"Found no transcripts of {agent_titles('or')}; name their folders under [sources].")


def print_new_repo(result: "NewPolicyRepo", config_file: Path) -> None:
    folder = printable(shell_word(result.path))
    remote = printable(json.dumps(result.path, ensure_ascii=False))
    print(f"""\
Made a policy repo in {printable(result.path)}, with {counted(len(result.files), "file")} on {result.branch}.

1. Name its reviewers in CODEOWNERS, and push it to an empty repository on your forge:
     git -C {folder} remote add origin URL
     git -C {folder} push -u origin {result.branch}
2. Add it to {printable(str(config_file))}:
     [policy_repo.ops]
     remote = {remote}  # or the URL, with credential_file
3. Load its rules:
     harness policy sync""")


def print_new_folder(result: "NewPolicyFolder", config_file: Path) -> None:
    path, repo = (printable(json.dumps(each, ensure_ascii=False)) for each in (result.path, result.repo))
    print(f"""\
Wrote {counted(len(result.files), "file")} in {printable(result.path)}, and committed none.

1. Commit them, and merge them into the default branch.
2. Add the project to {printable(str(config_file))}:
     [policy_repo.project]
     remote = {path}  # better the URL, with credential_file
     folder = "{result.folder}"
     only = [{repo}]
3. Load its rules:
     harness policy sync""")


def print_sync(result: "Sync") -> None:
    from cli.reports.rules import problem_lines

    for repo in result.repos:
        commit = (repo.commit or "")[:_SHORT_COMMIT]
        if repo.error:
            complain("error", f"{repo.repo}: {repo.error}")
            print(f"{repo.repo}: failed; " + (f"its rules stay at {commit}" if commit else "it has no rules"))
        else:
            print(f"{repo.repo}: {'up to date at' if repo.state == 'unchanged' else 'updated to'} {commit}")
        faulty = [check.rule for check in repo.faulty]
        groups = {"added": repo.added, "changed": repo.changed, "removed": repo.removed, "faulty": faulty}
        for label, rules in groups.items():
            for rule in rules:
                print(f"  {label:<8}{printable(rule)}")
        for line in problem_lines(repo.faulty):
            print(line)
    if result.weights_fault:
        complain("warning", f"votes promote no fact until this is mended:\n{result.weights_fault}")
    if result.reloaded:
        print("The service has reloaded.")
    elif result.reload_error:
        complain("error", f"the service has not reloaded; run `harness reload`: {result.reload_error}")
