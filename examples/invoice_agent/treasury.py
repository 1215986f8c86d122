"""The effect handler. It appends each payment to `payments.log`, where a real handler would call a bank."""

from pathlib import Path

from invoice_contracts import Payment, pay

from recibo import Context, effect


@effect(pay)
def send_payment(payment: Payment, ctx: Context) -> str:
    with Path("payments.log").open("a") as payment_log:
        print(payment.invoice, payment.amount, file=payment_log)
    return f"Paid {payment.amount} for {payment.invoice}."
