"""Fuzzes the parsers and readers with atheris. Exit code 1 means findings, each saved for `--replay`."""

import argparse
import multiprocessing
import os
import re
import sys
import tempfile
import time
from contextlib import nullcontext, redirect_stderr
from io import StringIO
from pathlib import Path
from random import Random

import atheris

_PRODUCT = (
    "aggregates",
    "backtest",
    "cli",
    "fleet_memory",
    "harness_policy",
    "policy_engine",
    "policy_service",
)
_LONGEST_INPUT = 2**16
_STUCK_SECONDS = 120
"""Compiled code takes no signal. After this long libFuzzer saves the input, and ends the target's process."""

# A replay is not instrumented, so it also shows that a finding is the product's own.
with (
    redirect_stderr(StringIO()),
    nullcontext() if "--replay" in sys.argv else atheris.instrument_imports(_PRODUCT),
):
    from tools.fuzz.campaign import Campaign
    from tools.fuzz.scratch import opened_scratch
    from tools.fuzz.targets import TARGETS


def _fuzz(name: str, options: argparse.Namespace, folder: Path) -> None:
    """In a process of its own, since libFuzzer starts only once and never returns."""
    target, log = TARGETS[name], options.findings / f"{name}.log"
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), 2)
    with atheris.instrument_imports(_PRODUCT), opened_scratch(folder) as scratch:
        campaign = Campaign(name, target, scratch, options.findings)
        seeds = target.seeds()
        unseen = Random(options.seed).sample(seeds, len(seeds))
        campaign.warm_up(seeds[0])
        began = time.process_time()

        def mutate(data: bytes, longest: int, seed: int) -> bytes:
            """Seeds come in here, not from a folder, so that no real transcript is copied."""
            random = Random(seed)
            if unseen and random.random() < 0.3:
                return unseen.pop()[:longest]
            if random.random() < target.raw_share:
                return bytes(atheris.Mutate(data, min(len(data) + 200, longest)))
            base = data if data.strip() and random.random() < 0.7 else random.choice(seeds)
            return target.mutate(random, base, seeds)[:longest]

        def run(data: bytes) -> None:
            campaign.feed(data)
            if time.process_time() - began >= options.seconds:
                campaign.flush()
                edges = re.findall(rb" cov: (\d+)", log.read_bytes()) or [0]
                spent = time.process_time() - began
                print(f"{campaign.summary()}; {int(edges[-1]):,} edges, {spent:.0f} s", flush=True)
                os._exit(bool(campaign.places))

        flags = {
            "seed": options.seed,
            "max_len": _LONGEST_INPUT,
            "mutate_depth": 2,
            "timeout": _STUCK_SECONDS,
            "artifact_prefix": options.findings / f"{name}-",
        }
        atheris.Setup(
            [name, *(f"-{key}={value}" for key, value in flags.items())], run, custom_mutator=mutate
        )
        atheris.Fuzz()


def _has_findings(name: str, options: argparse.Namespace, folder: Path) -> bool:
    process = multiprocessing.get_context("fork").Process(target=_fuzz, args=(name, options, folder))
    process.start()
    process.join()
    if process.exitcode:
        print(f"{name}: exit code {process.exitcode}; its log is {options.findings / name}.log", flush=True)
    return bool(process.exitcode)


def _replay(name: str, files: list[Path], folder: Path) -> None:
    target, inputs = TARGETS[name], [file.read_bytes() for file in files]
    with opened_scratch(folder) as scratch:
        for data in inputs:
            print("accepted" if target.check(data, scratch) else "refused")
        if target.check_batch:
            target.check_batch(inputs, scratch)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__, allow_abbrev=False)
    parser.add_argument(
        "targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; by default all"
    )
    parser.add_argument("--seconds", type=float, default=30, help="of processor time, for each target")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--findings", type=Path, default=Path("fuzz-findings"), metavar="FOLDER")
    parser.add_argument(
        "--replay", type=Path, nargs="+", metavar="FILE", help="check these, with a traceback"
    )
    options = parser.parse_args()
    if unknown := set(options.targets) - TARGETS.keys():
        parser.error(f"no target {', '.join(sorted(unknown))}; choose from {', '.join(TARGETS)}")
    if options.replay and len(options.targets) != 1:
        parser.error("--replay needs one target")
    with tempfile.TemporaryDirectory() as top:
        tempfile.tempdir = top  # A target's process ends without cleaning up.
        if options.replay:
            _replay(options.targets[0], options.replay, Path(top))
            return 0
        options.findings.mkdir(parents=True, exist_ok=True)
        failed = [
            name for name in options.targets or TARGETS if _has_findings(name, options, Path(top, name))
        ]
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
