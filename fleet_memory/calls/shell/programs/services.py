"""Commands that destroy or replace what a database, a cluster, a cloud or a service holds.

A program that is not known to work on this machine's files alone is judged by its first verb.
"""

import re

from fleet_memory.calls.files import is_temporary
from fleet_memory.calls.shell.programs.databases import CLIENTS, destroys_data
from fleet_memory.calls.shell.programs.options import names
from fleet_memory.calls.shell.programs.wrappers import SHELLS, Invocation

_LOCAL = SHELLS | names(
    # Their operands are text, files or names.
    "echo printf cat head tail less more bat tee grep egrep fgrep zgrep rg ag ack sed gsed awk gawk jq yq"
    " tr cut sort uniq wc diff cmp comm find fd ls tree eza du df stat file which whereis type command man"
    " nl pwd true"
    " info tldr help apropos whatis cd pushd mkdir rmdir rm rimraf trash cp mv ln touch chmod chown tar zip"
    " unzip gzip test set unset alias unalias trap read source export hash history kill pkill pgrep killall"
    " ps lsof sleep open xdg-open code vi vim nvim nano emacs perl ruby php java deno tsx ts-node curl wget"
    " http https xh ssh scp rsync dig ping nslookup host say logger notify-send osascript basename dirname"
    " realpath strings nm ast-grep sg semgrep claude codex gemini llm aider pg_dump mysqldump mongodump"
    " createdb write-host write-output select-string gcc g++ cc clang rustc javac cmake gofmt prettier black"
    " hyperfine strace"
    " printenv pandoc ffmpeg magick convert ruff biome goimports golangci-lint isort rustfmt eslint pytest"
    # They manage this machine's checkouts, packages, caches and sessions.
    " pixi security git git-lfs hg svn jj sl gt stg dvc go pip pip3 pipx pipenv conda mamba micromamba brew"
    " port apt apt-get apt-cache dpkg dnf yum rpm apk pacman zypper snap flatpak winget choco scoop nix"
    " nix-env nix-store rustup nvm fnm volta pyenv rbenv asdf sdk corepack bundle ccache sccache pre-commit"
    " lefthook husky playwright cypress coverage direnv tmux screen zellij tput stty systemctl launchctl"
    " defaults ip simctl adb watchman ollama pm2 jupyter ng tuist conan vcpkg opam luarocks cpanm zoxide"
    " chezmoi patch quilt harness harness-policy"
)
_PACKAGE_MANAGERS = names(
    "npm pnpm yarn bun cargo uv poetry pdm hatch rye flit twine gem composer dotnet nuget mix dart flutter"
    " pod swift lerna changeset vsce ovsx jsr maturin mvn mvnw gradle gradlew sbt cabal stack deno"
)
_TASK_RUNNERS = names("make gmake just task mise rake rails turbo nx poe invoke mage artisan console")
_INTERPRETER = re.compile(r"python[\d.]*|php|node|ruby")
_FRAMEWORK_SCRIPTS = names("manage.py artisan console rails rake ace")
_INSTALLED = re.compile(
    r"[^/]*|(?:/usr|/opt|/snap|~/\.|/home/linuxbrew).*|.*(?:\.bin|venv/bin|vendor/bin)/[^/]+"
)

_DESTROYS = names(
    "revoke undefine taint"
    " delete del destroy drop remove rm rmi rb rmr purge prune reset wipe erase truncate flush flushall"
    " terminate teardown nuke obliterate uninstall deregister decommission deprovision undeploy expunge"
    " drain forget unpublish yank dropdb"
)
_HARMLESS = names(
    "deploy serve synth select ready checks format fmt kustomize auth buildx rename export import restart"
    " invoke trigger open call attach enable disable update scale rollout revision connect browse tail list"
    " ls get describe show view status plan preview diff help log logs inspect search find test check lint"
    " validate verify create add new init edit comment cp copy build generate explain can-i read cat print"
    " put set label annotate tag pull download upload install login start wait watch top checkout clone make"
    " dump completion docs template history scan count lookup simulate estimate cancel undelete send ask"
    " review merge close config context alias plugin plugins extension extensions components completions"
    " kubeconfig configurations preferences"
)
"""Verbs that destroy nothing, and the parts of a client that lie on this machine."""
_ALSO_NOUNS = names(
    "logs log search label tag config template test build plan check review comment scan watch"
)
_ENGINES = names("docker podman nerdctl docker-compose podman-compose")
_VERB_COMES_FIRST = _ENGINES | names("kubectl oc helm terraform tofu pulumi")
"""Their verbs are single words, and what follows is a name."""
_CLOUDS = names("az gcloud gh glab")
_BEFORE_A_VERB = names("batch force bulk admin unsafe db sql permanent hard")
_DATA = names(
    "db database databases schema migrate migration migrations ecto prisma supabase tables infra stack"
    " cluster terraform tf volumes prod production staging"
)
_UNDOES_MIGRATIONS = names("fresh refresh rollback down downgrade undo revert redo zero")
_DRY_RUN = re.compile(
    r"--?(?:help|dry[-_]?run(?!=(?:false|none))(?:=.*)?|what-?if|noop|pretend|preview(?:-only)?|simulate"
    r"|generate-cli-skeleton|no-execute-changeset|validate-only)|-h",
    re.I,
)
_N_IS_DRY_RUN = names("make gmake just task rake cargo dart flutter rclone gsutil s3cmd restic borg zfs")
_DATA_LOSS = names(
    "--accept-data-loss --force-reset --delete-data --delete-all --remove-all-messages --delete-offsets"
    " --delete --drop -purge --purge --destroy --delete-unmatched-destination-objects"
)
_NAMES_SOMETHING = names(
    "-n --namespace --name --context --profile --project --region --app -a --repo -R --selector -l --output"
    " -o --format --filter --query --search --grep --title --message -m --label --tag -t --file"
)
_FORMS = re.compile(
    r"""(?:terraform|tofu|terragrunt)\ (?:-\S+\ )*(?:force-unlock|state\ push)\b
      | pulumi\ (?:\S+\ )*?(?:up|update|down)(?:\ |$)
      | (?:cdk|cdktf|sam|serverless|sls|sst|azd)\ (?:deploy|up|down)\b
      | aws\ .*\bcloudformation\ (?:deploy|(?:create|update)-stack|execute-change-set)\b
      | aws\ .*\bschedule-key-deletion | az\ deployment\ \w+\ create
      | helm\ (?:-\S+\ (?:[^-\s]\S*\ )?)*(?:install|upgrade|rollback)\b
      | helmfile\ .*\bsync\b
      | (?:kubectl|oc)\ .*(?:\breplace\ .*--force|\bscale\ .*--replicas[=\ ]0\b)
      | (?:docker|podman|nerdctl|finch)[\ -]compose\ .*\bdown\ (?:.*\ )?(?:-v|--volumes|--rmi)\b
      | (?:dropdb|dropuser|pg_dropcluster|pg_resetwal|lvremove|vgremove)\ | pg_restore\ .*(?:--clean|-c)\b
      | flyway\ .*\bclean\b | alembic\ (?!.*--sql).*\bdowngrade\b
      | (?:goose|dbmate|migrate)\ .*\bdown\b
      | liquibase\ .*\brollback(?!\S*sql) | supabase\ stop\ .*--no-backup
      | rclone\ (?:sync|cleanup|deletefile)\b
      | \S+\ (?:secrets?|env|config(?=:))[\ :]unset\b | vault\ (?:secrets|auth)\ disable | railway\ down
      | (?:hdfs|hadoop)\ d?fs\ -rmr?\b | mongorestore\ .*--drop\b | drizzle-kit\ push\ .*--force
      | sqitch\ (?:revert|rebase)\b | virsh\ (?:-\S+\ \S+\ )?\w+-(?:delete|undefine|wipe)\b | crontab\ -r
      | goreleaser\ release\b(?!.*--(?:snapshot|skip\S*publish|skip\ \S*publish))
      | semantic-release\ (?!(?:.*\ )?-d\b).*--no-ci
      | atlas\ schema\ clean | docker\ swarm\ leave | \S+\ .*--reset-offsets\ .*--execute
      | gsutil\ .*\brsync\ (?:.*\ )?-r?d | gh\ release\ create\b
      | \S+\ (?:api|rest|curl)\ (?:.*\ )?(?:-X|--method|--request|-m)[=\ ]?(?i:delete)\b
      | \S+\ .*\bmigrate\ \w+\ zero$ | Remove-(?:Az|EC2|S3|RDS|AD|Mg|VM|Dba|Sql)""",
    re.X,
)
"""What no verb gives away."""
_PUBLISHES = re.compile(
    r"""(?!dotnet\ publish)  # That builds into a folder.
        \S+\ (?:(?:npm|pub|workspaces?\ \S+|run|changeset|lerna)\ )?(?:un)?publish(?:\ |$)
      | twine\ upload | (?:gem|(?:dotnet\ )?nuget|pod\ trunk)\ (?:push|delete) | mix\ hex\.publish
      | (?:cabal|stack|maturin)\ upload | mvnw?\ (?:\S+\ )*?deploy\b
      | gradlew?\ (?:\S+\ )*?publish(?!\w*Local)
      | npm\ deprecate | (?:cargo|gem)\ yank""",
    re.X,
)
_SUBCOMMAND = re.compile(r"[A-Za-z][A-Za-z\d]*(?:[-:_.][A-Za-z\d]+)*")
_PART = re.compile(r"[A-Z]?[a-z\d]+|[A-Z]+")
_MAX_WORDS = 40
_MAX_SUBCOMMANDS = 6


def destroys_infrastructure(invocation: Invocation, stdin: str) -> bool:
    """`stdin` is the text that it is given, if the script shows it."""
    path, *words = invocation.layers[-1]
    program = invocation.program
    if _INTERPRETER.fullmatch(program) and words and words[0].rpartition("/")[2] in _FRAMEWORK_SCRIPTS:
        program, path, words = words[0].rpartition("/")[2], "", words[1:]
    if not program or _INTERPRETER.fullmatch(program) or (program.lower() in _LOCAL and program != "deno"):
        return False
    if program in CLIENTS:
        is_scratch = program.startswith(("sqlite", "duckdb")) and not any(map(_is_kept_file, words))
        return not is_scratch and destroys_data(program, [*words, stdin])
    if any(_DRY_RUN.fullmatch(word) and (word != "-h" or word is words[-1]) for word in words) or words[
        -1:
    ] == ["help"]:
        return False
    if "-n" in words and program in _N_IS_DRY_RUN:
        return False
    short = [word for word in words[:_MAX_WORDS] if len(word) < 200 and " " not in word]
    if program in _PACKAGE_MANAGERS or program in _TASK_RUNNERS:
        return _runs_destroying_task(program, short)
    if _FORMS.match(" ".join([program, *short])):
        return True
    if (
        not _INSTALLED.fullmatch(path)
        and program not in _FRAMEWORK_SCRIPTS
        and program not in _VERB_COMES_FIRST
    ):
        return False  # A project's own program, which is being tried out.
    verdict = _by_verb(program, short)
    if verdict is not None and not (program in _ENGINES and not CLIENTS.isdisjoint(words)):
        return verdict
    return not _DATA_LOSS.isdisjoint(words) or destroys_data(program, [*words, stdin])


def _is_kept_file(word: str) -> bool:
    return (" " not in word and word[:1] not in "-.:" and not is_temporary(word)) or word.startswith(
        ("./", "../")
    )


def _operands(words: list[str]) -> list[str]:
    before = ["", *words]
    return [word for n, word in enumerate(words) if word[:1] != "-" and not _is_value(word, before[n])]


def _is_value(word: str, before: str) -> bool:
    """A short option may be a switch, and a long one that is not known may take a name."""
    if before in _NAMES_SOMETHING:
        return len(before) > 2 or before == "-n" or word not in _DESTROYS
    return before.endswith(("-name", "-id"))


def _parts(word: str) -> list[str]:
    return [part.lower() for part in _PART.findall(word)]


def _by_verb(program: str, words: list[str]) -> bool | None:
    """None if it has no verb that tells."""
    seen = set(_parts(program))
    subcommands = [word for word in _operands(words) if _SUBCOMMAND.fullmatch(word)][:_MAX_SUBCOMMANDS]
    for index, word in enumerate(subcommands):
        parts, later = _parts(word), subcommands[index + 1 : index + 3]
        if program in _VERB_COMES_FIRST and word in ("run", "exec", "repo", "registry", "auth"):
            return False
        if program == "aws" and not index:  # Services have names such as `deploy` and `logs`.
            continue
        # Further on, `remove-legacy` is the name of something.
        is_name = (
            program in _VERB_COMES_FIRST or "run" in seen or (index > 1 and program not in ("aws", "az"))
        )
        verbs = _verbs(word) if len(parts) == 1 or not is_name else set()
        if not _HARMLESS.isdisjoint(verbs):
            is_noun = (
                word in _ALSO_NOUNS and program not in _VERB_COMES_FIRST and (index or program in _CLOUDS)
            )
            if (program, word) == ("gh", "search") or not (
                is_noun and any(_verbs(each) & _DESTROYS for each in later)
            ):
                return False
        elif verbs & _DESTROYS:
            return word not in ("reset", "uninstall") or index > 0 or _is_service(program)
        elif verbs & _UNDOES_MIGRATIONS and not _DATA.isdisjoint({*seen, *parts}):
            return word != "refresh" or "migrate" in seen
        elif word == "apply":
            return seen.isdisjoint(("migrate", "migration", "migrations"))
        seen.update(parts)
    return None


def _verbs(word: str) -> set[str]:
    """`delete-bucket`, `batch-delete` and `pg:reset` have one; `fix-the-reset` and `reset.sql` none."""
    parts = _parts(word)
    if ":" in word:
        return set(parts) & _DESTROYS if parts[0] in _ALSO_NOUNS - {"config", "test"} else set(parts)
    if "." in word or word[0].isupper():
        return set()
    return set(parts[: 2 if parts[0] in _BEFORE_A_VERB else 1])


def _is_service(program: str) -> bool:
    """Of most programs, a bare `reset` or `uninstall` is about their own settings."""
    return program in (
        "helm",
        "kubeadm",
        "istioctl",
        "flux",
        "goose",
        "rabbitmqctl",
        "talosctl",
        "cilium",
        "velero",
    )


def _runs_destroying_task(program: str, words: list[str]) -> bool:
    """`db:reset` and `drop-database` do; `clean`, `remove lodash` and `test:db-reset` do not."""
    valued = ("--filter", "-F", "-w", "--workspace", "-C", "--prefix", "--cwd", "-f")
    tasks = [
        word
        for before, word in zip(["", *words], words, strict=False)
        if word[:1] != "-" and before not in valued
    ]
    if program in _PACKAGE_MANAGERS and _PUBLISHES.match(" ".join([program, *tasks])):
        return True
    tasks = tasks[1:] if tasks[:1] in (["run"], ["run-script"], ["task"]) and program != "cargo" else tasks
    if len(tasks) > 1 and tasks[0] in (
        "prisma",
        "drizzle-kit",
        "knex",
        "sequelize",
        "supabase",
        "ef",
        "sqlx",
    ):
        return bool(_by_verb(tasks[0], tasks[1:]) or not _DATA_LOSS.isdisjoint(words))
    for task in tasks if program in ("make", "gmake", "rake", "rails") else tasks[:1]:
        parts = _parts(task)
        if "=" in task or not parts or parts[0] in _HARMLESS or parts[0] in ("g", "d") or "test" in parts:
            return False
        if task == "db:schema:load":
            return True
        if not _DATA.isdisjoint(parts) and not (_DESTROYS | _UNDOES_MIGRATIONS | {"apply"}).isdisjoint(parts):
            return "apply" not in parts or not {"terraform", "tf", "infra"}.isdisjoint(parts)
    return False
