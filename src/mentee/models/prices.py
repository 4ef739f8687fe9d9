"""What tokens cost."""

from dataclasses import dataclass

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

    def halved(self) -> "Price":
        return Price(self.input / 2, self.output / 2, self.cached_input and self.cached_input / 2)

    def of(self, usage: Usage) -> float:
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

    def rate(**tokens: int) -> float:
        priced = genai_prices.calc_price(genai_prices.Usage(**tokens), name, provider_id=price_list)
        return float(priced.total_price) * 1000

    try:
        model = genai_prices.calc_price(genai_prices.Usage(), name, provider_id=price_list).model
    except LookupError:
        return None, None
    cached = rate(input_tokens=1000, cache_read_tokens=1000)
    return Price(rate(input_tokens=1000), rate(output_tokens=1000), cached), model.context_window
