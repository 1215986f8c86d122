"""The effect handler. It appends each payment to `payments.log`, where a real handler would call a bank."""

from pathlib import Path

from payment_contracts import Payment, send_payment

from recibo import Context, effect


@effect(send_payment)
def record_payment(payment: Payment, ctx: Context) -> str:
    with Path("payments.log").open("a") as payment_log:
        print(payment.payee, payment.amount, file=payment_log)
    return f"Paid {payment.amount} euros to {payment.payee}."
