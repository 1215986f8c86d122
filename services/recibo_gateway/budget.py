"""Budget enforcement: a request reserves its maximum cost, and the reservation is then settled at the actual cost."""

from decimal import Decimal
from typing import NamedTuple

from recibo_contracts.backoff import compute_backoff_delay
from recibo_contracts.config.base import Budget
from recibo_gateway.auth import GatewayCaller
from recibo_gateway.errors import GatewayError
from recibo_gateway.providers.model_request import ModelRequest
from recibo_gateway.providers.pricing import PricingFunction, TokenUsage
from recibo_gateway.request_log import RequestLog
from recibo_platform.database import queries
from recibo_platform.database.query import Session

MIN_OUTPUT_TOKENS = 16


class BudgetAmount(NamedTuple):
    tokens: int = 0
    usd: Decimal = Decimal(0)


class BudgetReservation:
    """The part of an execution's budget that is reserved for one request. Without a budget, it stays zero."""

    def __init__(
        self,
        database: Session,
        caller: GatewayCaller,
        request_log: RequestLog,
        budget: Budget | None,
    ) -> None:
        self.budget = budget
        self.amount = BudgetAmount()
        self._database = database
        self._caller = caller
        self._request_log = request_log

    async def reserve(
        self, request: ModelRequest, budget: Budget, pricing: PricingFunction | None, output_limit: int
    ) -> int:
        """Reserve the request's maximum cost, and return `output_limit`, reduced if the budget cannot cover it.

        If only other requests' reservations prevent the reservation, wait until those are settled.
        """
        input_tokens, retry_index = request.max_input_tokens, 0

        def compute_max_cost(limit: int) -> BudgetAmount:
            usage = TokenUsage(input_tokens, limit * request.choice_count)
            usd = pricing(usage, request.service_tier) if pricing else Decimal(0)
            return BudgetAmount(input_tokens + usage.output_tokens, usd)

        while True:
            requested = compute_max_cost(output_limit)
            (row,) = await queries.model_requests.reserve_budget(
                self._database,
                payer=self._caller.budget_execution_id,
                tokens=requested.tokens,
                usd=requested.usd,
                max_tokens=budget.tokens,
                max_usd=budget.usd,
                open_seconds=self._request_log.open_seconds,
                **self._request_log.build_row_parameters(),
            )
            if row.is_reserved:
                self.amount = requested
                return output_limit
            consumed = BudgetAmount(row.tokens, row.usd)
            if _is_within_budget(budget, consumed, requested):
                await self._wait_for_other_requests(retry_index)
                retry_index += 1
                continue
            lower_bound = min(MIN_OUTPUT_TOKENS, output_limit)
            min_cost = compute_max_cost(lower_bound)
            if not _is_within_budget(budget, consumed, min_cost):
                used, required = _format_amount(budget, consumed), _format_amount(budget, min_cost)
                raise build_budget_exceeded_error(budget, f"{used} used, and this request may need {required}")
            while lower_bound < output_limit:  # Binary search for the highest limit that the budget covers.
                midpoint = (lower_bound + output_limit + 1) // 2
                if _is_within_budget(budget, consumed, compute_max_cost(midpoint)):
                    lower_bound = midpoint
                else:
                    output_limit = midpoint - 1

    async def release(self, actual_cost: BudgetAmount) -> None:
        """Settle the reservation after an engine failed. The request stays open for the next engine."""
        if self.amount.tokens:
            delta = self.settle(actual_cost)
            await self._request_log.save_row(delta.tokens, delta.usd, None, is_open=True)

    def settle(self, actual_cost: BudgetAmount) -> BudgetAmount:
        """Clear the reservation, and return the amount that must be added to the execution's stored spending."""
        reserved, self.amount = self.amount, BudgetAmount()
        if not reserved.tokens:
            return BudgetAmount()
        return BudgetAmount(actual_cost.tokens - reserved.tokens, actual_cost.usd - reserved.usd)

    async def _wait_for_other_requests(self, retry_index: int) -> None:
        delay_seconds = compute_backoff_delay(retry_index, initial_seconds=0.01, max_seconds=0.25, jitter=0.5)
        if delay_seconds > self._caller.remaining_seconds:
            raise GatewayError("model_unavailable", "Other requests reserved the remaining budget until the deadline.")
        await self._caller.sleep_and_reauthenticate(delay_seconds)


def _is_within_budget(budget: Budget, consumed: BudgetAmount, requested: BudgetAmount) -> bool:
    return (budget.tokens is None or consumed.tokens + requested.tokens <= budget.tokens) and (
        budget.usd is None or consumed.usd + requested.usd <= budget.usd
    )


def _format_amount(budget: Budget, amount: BudgetAmount) -> str:
    """Format `amount` in the units that `budget` limits."""
    tokens = [f"{amount.tokens:,} tokens"] if budget.tokens else []
    return " and ".join(tokens + ([] if budget.usd is None else [f"${amount.usd.normalize():f}"]))


def build_budget_exceeded_error(budget: Budget, detail: str) -> GatewayError:
    total = _format_amount(budget, BudgetAmount(budget.tokens or 0, budget.usd or Decimal(0)))
    return GatewayError("budget_exceeded", f"The execution's budget of {total} can't cover this request: {detail}.")
