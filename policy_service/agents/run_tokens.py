"""The token that binds `harness mcp` to a one-shot's run. The run's file keeps its hash, and ends with it."""

import hashlib
import hmac
import secrets

from policy_service.agents.run_files import Grant, RunFile, RunFiles
from policy_service.home import Home

TOKEN_VARIABLE = "HARNESS_RUN_TOKEN"


def issue_token(file: RunFile, grant: Grant) -> str:
    """It works once `file` is saved."""
    token = secrets.token_urlsafe(32)
    file.token_hash, file.grant = _hash(token), grant
    return token


def run_of_token(home: Home, token: str) -> RunFile | None:
    """None unless the run is still open, and no rule has stopped it."""
    files, wanted = RunFiles(home), _hash(token)
    found = next((file for file in files.running() if hmac.compare_digest(file.token_hash, wanted)), None)
    return found if found and not files.stopped_by(found.run) else None


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="surrogatepass")).hexdigest()
