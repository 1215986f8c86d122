from pathlib import Path

from recibo import Approval, Capability, Context, Effect, NonRetryable, effect, specialist

shout = Capability("shout", str, str)
send = Effect("send", str, str, approval=Approval(roles=["boss"]))


def record_first_attempt(ctx: Context) -> bool:
    """Create a marker file for the call, and return True if it did not exist."""
    marker_file = Path(__file__).with_name(f"{ctx.delegation_id}.seen")
    is_first = not marker_file.exists()
    marker_file.touch()
    return is_first


@specialist(shout)
def shout_text(text: str, ctx: Context) -> str:
    ctx.progress(text)
    if text.startswith("flaky") and record_first_attempt(ctx):
        raise NonRetryable(f"simulated failure: {text}")
    return text.upper()


@effect(send)
def send_text(text: str, ctx: Context) -> str:
    if text == "flaky" and record_first_attempt(ctx):
        raise ConnectionResetError("connection reset")
    return f"sent {text}"
