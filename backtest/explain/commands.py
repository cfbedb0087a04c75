"""Which commands of a script bear on a rule. This orders a report, and decides no fire."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

import re2

from fleet_memory.calls.call import Call
from fleet_memory.calls.places import Place
from fleet_memory.calls.scrub import CUT, LEFT_OUT, SECRET
from fleet_memory.settings import SourceSettings
from policy_engine.cel import tree
from policy_engine.cel.invokes import patterns_of
from policy_engine.cel.program import Program

if TYPE_CHECKING:
    from fleet_memory.calls.classify import Classifier

_ANY_CHECKOUT = Place("/checkout", "/checkout", "", "")
_STAND_IN = re.compile("|".join((CUT, LEFT_OUT, SECRET)))
"""A shell would take these for redirections."""
_QUIET = re2.Options()
_QUIET.log_errors = False


def bearing_on(program: Program, commands: Sequence[str], flags: Collection[str]) -> list[str]:
    """Those that the rule tests for; failing that, those that bring the call's `flags`; failing that, all."""
    if len(commands) < 2:
        return list(commands)
    named = set(_strings(program.root))
    tests = [[re2.compile(each, _QUIET) for each in patterns] for patterns in _text_tests(program)]

    def weight(command: str) -> tuple[bool, bool, bool]:
        call = _alone(command)
        own_flags = set(call.flags).intersection(flags)
        is_sought = any(all(pattern.search(command) for pattern in test) for test in tests)
        is_named = not named.isdisjoint((*own_flags, *call.programs))
        return is_sought or is_named, call.action == "verify" and "verify" in named, bool(own_flags)

    ranks = [(*weight(command), True).index(True) for command in commands]
    return [command for command, rank in zip(commands, ranks, strict=True) if rank == min(ranks)]


def commands_of_check(commands: Sequence[str], name: str) -> list[str]:
    """Those that run the check of that name, or without a name any check."""
    return [each for each in commands if any(name in ("", check.name) for check in _alone(each).checks)]


@cache
def _classifier() -> "Classifier":
    # It is slow to load, and most reports have no script to order.
    from fleet_memory.calls.classify import Classifier

    return Classifier(SourceSettings())


def _alone(command: str) -> Call:
    return _classifier().shell(_STAND_IN.sub("x", command), _ANY_CHECKOUT, "")


def _strings(node: tree.Node) -> Iterator[str]:
    return (
        part.value for part in tree.walk(node) if isinstance(part, tree.Literal) and type(part.value) is str
    )


def _text_tests(program: Program) -> Iterator[Sequence[str]]:
    """For each test that the rule makes of single commands, the patterns that must all match."""
    for node in tree.walk(program.root):
        if isinstance(node, tree.Call) and node.function == "invokes":
            yield from map(patterns_of, _strings(node))
        elif isinstance(node, tree.Comprehension) and "commands" in tree.fields_read(node.over):
            for part in tree.walk(node):
                match part:
                    case tree.Call(function="matches", arguments=(_, tree.Literal(value=str(pattern)))):
                        yield [pattern]
                    case tree.Call(arguments=(tree.Variable(), tree.Literal(value=str(text)))):
                        yield [re2.escape(text)]
