"""What a model call costs, by the list prices that genai-prices ships. Its updater is never started.

Long contexts and Codex's service tier have rates of their own. Claude Code's fast mode has the standard rate.
"""

import hashlib
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from harness_policy.times import MINUTE, to_datetime

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

NANOS_PER_CENT = 10**7
"""Costs are whole billionths of a dollar until an event takes them."""

UNNAMED = "(unnamed)"
"""Stands for the model of a usage record that names none."""

_PRICE_STEP = 30 * MINUTE
"""Prices change at midnight, or for off-peak rates on the half hour."""

_RESELLERS = ("aws", "openrouter")
"""They have names of their own for the makers' models."""

# For each count of `Used`: the prices that may apply, the most exact first, and how many units they are for.
_PRICE_KEYS = (
    (("input_mtok",), 10**6),
    (("cache_write_mtok", "input_mtok"), 10**6),
    (("cache_write_1h_mtok", "cache_write_mtok", "input_mtok"), 10**6),
    (("cache_read_mtok", "input_mtok"), 10**6),
    (("output_mtok",), 10**6),
    (("web_searches_kcount",), 10**3),
)


class Used(NamedTuple):
    """What one model call used. No token is in two counts."""

    input: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    cache_read: int = 0
    output: int = 0
    web_searches: int = 0

    @property
    def tokens(self) -> int:
        """As events count them: without cache reads."""
        return self.input + self.cache_write + self.cache_write_1h + self.output


class Cost(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What some model calls have cost."""

    nanos: int = 0
    unpriced: str = ""
    """A model that this leaves out, since it has no price."""
    cents: int = 0
    """Set when an event takes it."""

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.nanos + other.nanos, self.unpriced or other.unpriced)

    def in_cents(self, remainder: int) -> tuple["Cost", int]:
        """With the fraction of a cent that was left before. Also gives the one that is left now."""
        cents, remainder = divmod(self.nanos + remainder, NANOS_PER_CENT)
        return Cost(self.nanos, self.unpriced, cents), remainder


def scattered_remainder(key: str) -> int:
    """One to start from, so that many sums of less than a cent are not all rounded the same way."""
    return int.from_bytes(hashlib.sha256(key.encode(errors="replace")).digest()) % NANOS_PER_CENT


def cost_of(used: Used, model: str, at: int, service_tier: str = "") -> Cost:
    if not any(used):
        return Cost()
    context = used.input + used.cache_write + used.cache_write_1h + used.cache_read
    for start, rates in _rates(model, at - at % _PRICE_STEP, service_tier) if model else ():
        if context > start:
            return Cost(round(sum(map(float.__mul__, rates, used))))
    return Cost(unpriced=model or UNNAMED)


def has_price(model: str) -> bool:
    return _find(model) is not None


@lru_cache(maxsize=4096)
def _rates(model: str, at: int, service_tier: str) -> tuple[tuple[int, tuple[float, ...]], ...]:
    """For each size of context past which a call costs more, longest first, the cost of a unit of `Used`.

    The library's own calculation takes far longer than reading the line does.
    """
    from genai_prices.types import TieredPrices

    info = _find(model)
    if info is None:
        return ()
    listed = info.get_prices(to_datetime(at), {"service_tier": service_tier} if service_tier else None)
    prices = [
        (next((price for key in keys if (price := getattr(listed, key)) is not None), Decimal()), units)
        for keys, units in _PRICE_KEYS
    ]
    starts = {tier.start for price, _ in prices if isinstance(price, TieredPrices) for tier in price.tiers}

    def past(start: int, price: Decimal | TieredPrices) -> Decimal:
        if isinstance(price, Decimal):
            return price
        return next((tier.price for tier in reversed(price.tiers) if tier.start <= start), price.base)

    return tuple(
        (start, tuple(float(past(start, price) * 10**9 / units) for price, units in prices))
        for start in sorted({-1, *starts}, reverse=True)
    )


@lru_cache(maxsize=256)
def _find(model: str) -> "ModelInfo | None":
    from genai_prices import Usage, calc_price

    for provider in (None, *_RESELLERS):
        try:
            return calc_price(Usage(), model, provider_id=provider).model
        except LookupError:
            continue
    return None
