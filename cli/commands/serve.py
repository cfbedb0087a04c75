"""`harness serve` and `harness reload`."""

from typing import TYPE_CHECKING

import typer

from cli.options import Json, Server, TokenFile
from cli.output import complain, print_json
from harness_policy.text import counted, printable

if TYPE_CHECKING:
    from policy_service.serve import Serving

app = typer.Typer()


@app.command("serve")
def run_service(as_json: Json = False) -> None:
    """Evaluate the rules on live events.

    It runs until stopped with Ctrl-C or SIGTERM.
    """
    from policy_service.config.home import Home
    from policy_service.runtime import logs
    from policy_service.serve import serve

    def announce(ready: "Serving") -> None:
        # Standard error is the log. One write, since a caller may close the pipe after the first line.
        lines = [f"Serving {counted(ready.rules, 'rule')} on {printable(str(ready.socket))}"]
        lines += [printable(f"Following {path}") for path in ready.follows]
        lines += [printable(f"warning: {each.one_line}") for each in ready.findings]
        text = ready.model_dump_json(ensure_ascii=True) if as_json else "\n".join(lines)
        print(text + "\n", end="", flush=True)

    logs.configure()
    serve(Home.of_user(), announce)


@app.command()
def reload(as_json: Json = False, server: Server = None, token_file: TokenFile = None) -> None:
    """Have the service read policy.toml and the rules again.

    After a fault it keeps what it has.
    """
    from policy_service.rpc.connect import connect

    result = connect(server=server, token_file=token_file).admin.reload()
    if as_json:
        print_json(result)
        return
    for finding in result.findings:
        complain("warning", finding.one_line)
    if result.needs_restart:
        complain("warning", "[server] has another address or certificate; restart the service to use it")
    rules = counted(result.rules, "rule")
    print(f"Reloaded {rules}." if result.reloaded else f"The service is not running. It would load {rules}.")
