"""The specialist. It is rule-based, so it needs no model."""

import os
from bisect import bisect_left
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

from contracts import Evidence, Risk, Transaction, risk_review
from recibo import Context, specialist

MAX_CHARGEBACK_RATIO = Decimal("0.01")
MAX_REFUND_RATE = Decimal("0.10")
MAX_SALES_PER_HOUR = 5


@specialist(risk_review)
def review(evidence: Evidence, ctx: Context) -> Risk:
    log_run(ctx)
    ctx.progress(f"Reading {len(evidence.transactions)} transactions")  # Progress is never encrypted.
    return assess_risk(evidence)


def assess_risk(evidence: Evidence) -> Risk:
    sales, refunds, chargebacks = (
        [transaction for transaction in evidence.transactions if transaction.kind == kind]
        for kind in ("sale", "refund", "chargeback")
    )
    chargeback_ratio = compute_ratio(Decimal(len(chargebacks)), Decimal(len(sales)))
    refund_rate = compute_ratio(sum_amounts(refunds), sum_amounts(sales))
    velocity = count_peak_hourly_sales(sales)

    findings = []
    if has_excess_chargebacks := chargeback_ratio > MAX_CHARGEBACK_RATIO:
        findings.append(f"chargeback ratio {chargeback_ratio:.1%} is above {MAX_CHARGEBACK_RATIO:.0%}")
    if refund_rate > MAX_REFUND_RATE:
        findings.append(f"refund rate {refund_rate:.1%} is above {MAX_REFUND_RATE:.0%}")
    if velocity > MAX_SALES_PER_HOUR:
        findings.append(f"{velocity} sales in one hour is above {MAX_SALES_PER_HOUR}")

    return Risk(
        level="high" if has_excess_chargebacks or len(findings) > 1 else "medium" if findings else "low",
        chargeback_ratio=round(chargeback_ratio, 4),
        refund_rate=round(refund_rate, 4),
        velocity=velocity,
        balance=sum_amounts(sales) - sum_amounts(refunds) - sum_amounts(chargebacks),
        findings=findings,
    )


def sum_amounts(transactions: list[Transaction]) -> Decimal:
    return sum((transaction.amount for transaction in transactions), Decimal("0.00"))


def compute_ratio(numerator: Decimal, denominator: Decimal) -> Decimal:
    """Return the ratio. If `denominator` is zero (no sales), any refund or chargeback counts as 100%."""
    return numerator / denominator if denominator else Decimal(numerator > 0)


def count_peak_hourly_sales(sales: list[Transaction]) -> int:
    times = sorted(transaction.at for transaction in sales)
    return max((bisect_left(times, start + timedelta(hours=1)) - index for index, start in enumerate(times)), default=0)


def log_run(ctx: Context) -> None:
    """Append the call id to the file that REVIEW_LOG names, to count runs independently of Recibo's ledger."""
    if log := os.environ.get("REVIEW_LOG"):
        with Path(log).open("a") as file:
            file.write(f"{ctx.delegation_id}\n")
