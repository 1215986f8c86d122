"""Renders model requests and their total usage."""

from collections.abc import Sequence
from decimal import Decimal

from rich.text import Text

from recibo_cli.rendering.text import format_count, render_text
from recibo_contracts.http import ModelRequestRecord
from recibo_contracts.http.search import Cost

MAX_DISPLAYED_REQUESTS = 5


def render_model_requests(requests: Sequence[ModelRequestRecord], full: bool) -> Text:
    displayed_requests = requests if full else requests[-MAX_DISPLAYED_REQUESTS:]
    lines = [render_text(_format_request(request)) for request in displayed_requests]
    if len(displayed_requests) < len(requests):
        lines.insert(
            0,
            render_text(
                f"… {len(requests) - len(displayed_requests)} earlier; in all, {format_usage_totals(requests)}", "dim"
            ),
        )
    return Text("\n").join(lines)


def _format_request(request: ModelRequestRecord) -> str:
    parts = [f"{request.engine} ({request.model})" if request.model else request.engine]
    if request.source != "provider":
        parts.append(f"from the {request.source}")
    if request.input_tokens is not None:
        parts.append(f"{request.input_tokens:,} + {request.output_tokens:,} tokens")
    if request.usd is not None:
        parts.append(format_usd(request.usd))
    parts.append("no end recorded" if request.seconds is None else f"{request.seconds:.2f} s")
    if request.error:
        parts.append(request.error)
    else:
        parts += [f"after {fallback.engine} failed: {fallback.reason}" for fallback in request.fallbacks]
        parts += [f"retries: {request.retries}"] if request.retries else []
    return ", ".join(parts)


def format_usage_totals(requests: Sequence[ModelRequestRecord]) -> str:
    prices = [request.usd for request in requests if request.source == "provider" and not request.error]
    cost = Cost(
        request_count=len(requests),
        unpriced_count=prices.count(None),
        input_tokens=sum(request.input_tokens or 0 for request in requests),
        output_tokens=sum(request.output_tokens or 0 for request in requests),
        usd=sum((request.usd for request in requests if request.usd), Decimal(0)),
    )
    reused_count = sum(request.source != "provider" for request in requests)
    return format_cost(cost) + (f"; {reused_count:,} answered from the journal or the cache" if reused_count else "")


def format_cost(cost: Cost) -> str:
    price_parts = [format_usd(cost.usd)] if cost.usd or not cost.unpriced_count else []
    price_parts += [f"{format_count(cost.unpriced_count, 'request')} of unknown cost"] if cost.unpriced_count else []
    parts = [
        format_count(cost.request_count, "request"),
        f"{cost.input_tokens:,} + {cost.output_tokens:,} tokens",
        " and ".join(price_parts),
    ]
    return ", ".join(parts)


def format_usd(amount: Decimal) -> str:
    return f"${amount:.2f}" if amount >= 1 else f"${amount:.6f}".rstrip("0").removesuffix(".")
