"""How far the property and mutation tests search, by the variable SEEDS.

Unset, each runs a few of its cases. With `all` it runs them all, as in CI. A number gives a longer search.
"""

import os

import pytest

_ASKED = os.environ.get("SEEDS", "")
if _ASKED not in ("", "all") and not (_ASKED.isdecimal() and int(_ASKED)):
    raise pytest.UsageError(f'SEEDS is "{_ASKED}"; set it to "all" or a number, or leave it out')

THOROUGH = bool(_ASKED)


def seeds(count, few=1):
    """The seeds of a property that holds for any seed. CI runs `count` of them."""
    return range(int(_ASKED) if _ASKED.isdecimal() else count if THOROUGH else few)


def some(cases, few=1):
    """All the cases, or a few that are spread evenly from the first on."""
    cases = list(cases)
    return cases if THOROUGH or len(cases) <= few else [cases[n * len(cases) // few] for n in range(few)]
