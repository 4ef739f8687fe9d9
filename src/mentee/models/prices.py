"""What tokens cost."""

from dataclasses import dataclass, replace
from decimal import Decimal

from mentee.models.hosted.catalogue import Provider
from mentee.models.settings import ModelSettings
from mentee.usage import Usage

_CACHE_WRITE_SURCHARGE = 0.25


@dataclass(frozen=True)
class Price:
    """Rates are in US dollars for a million tokens."""

    input: float
    output: float = 0.0
    cached_input: float | None = None
    tiers: tuple[tuple[int, "Price"], ...] = ()
    """In rising order, each number of input tokens past which a call has another price."""

    def halved(self) -> "Price":
        tiers = tuple((start, price.halved()) for start, price in self.tiers)
        return Price(self.input / 2, self.output / 2, self.cached_input and self.cached_input / 2, tiers)

    def highest_up_to(self, input_tokens: int) -> "Price":
        """Rates that no call of at most this size can pass."""
        prices = [self, *(price for start, price in self.tiers if input_tokens > start)]
        return Price(max(price.input for price in prices), max(price.output for price in prices))

    def of(self, usage: Usage) -> float:
        for start, price in reversed(self.tiers):
            if usage.input_tokens > start * max(usage.calls, 1):
                return price.of(usage)
        cached_rate = self.input if self.cached_input is None else self.cached_input
        cached = min(usage.cached_tokens, usage.input_tokens)
        fresh = usage.input_tokens - cached + usage.cache_write_tokens * _CACHE_WRITE_SURCHARGE
        return (fresh * self.input + cached * cached_rate + usage.output_tokens * self.output) / 1e6


FREE = Price(0.0, 0.0)


def look_up(provider: Provider, name: str, options: ModelSettings) -> tuple[Price | None, int | None]:
    """Return a model's price and window, from the user's settings or the list in genai-prices."""
    price, window = _listed(provider.price_list, name) if provider.price_list else (None, None)
    if options.price:
        return Price(**options.price.model_dump()), window
    if provider.is_free and not name.endswith("cloud"):
        return FREE, window
    return price, window


def _listed(price_list: str, name: str) -> tuple[Price | None, int | None]:
    import genai_prices

    def cost(**tokens: int) -> Decimal:
        return genai_prices.calc_price(genai_prices.Usage(**tokens), name, provider_id=price_list).total_price

    def price_at(size: int) -> Price:
        base = cost(input_tokens=size)
        fresh = cost(input_tokens=size + 1) - base
        output = cost(input_tokens=size, output_tokens=1) - base
        cached = cost(input_tokens=size + 1, cache_read_tokens=1) - base
        return Price(float(fresh * 10**6), float(output * 10**6), float(cached * 10**6))

    try:
        listed = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=price_list)
    except LookupError:
        return None, None
    rates = vars(listed.model_price).values()
    starts = sorted({tier.start for rate in rates for tier in getattr(rate, "tiers", ())})
    tiers = tuple((start, price_at(start + 1)) for start in starts)
    return replace(price_at(1000), tiers=tiers), listed.model.context_window
