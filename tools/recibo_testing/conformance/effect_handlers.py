"""The effect handlers of the conformance suite's workspace. Each logs the payments that it applies."""

from recibo import Context, effect
from recibo_testing.conformance.probe import PAYMENT_LOG_FILENAME, ProbePayment, append_to_log, probe_pay, unlisted_pay


def _apply_payment(payment: ProbePayment, ctx: Context) -> str:
    append_to_log(PAYMENT_LOG_FILENAME, payment.key)
    return f"Paid {payment.amount}."


pay_handler = effect(probe_pay)(_apply_payment)
unlisted_pay_handler = effect(unlisted_pay)(_apply_payment)
