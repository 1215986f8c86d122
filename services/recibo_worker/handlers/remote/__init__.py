"""Specialists and effects that are HTTP services or A2A agents."""

import os

# The A2A SDK reads this variable at import time. Its spans would contain a remote's errors with unmasked secrets.
os.environ.setdefault("OTEL_INSTRUMENTATION_A2A_SDK_ENABLED", "false")
