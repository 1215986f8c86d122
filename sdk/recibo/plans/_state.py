"""The state of a plan's graph. This module does not import LangGraph, so defining a plan does not load it."""

from typing import Any

PlanState = dict[str, Any]

# Checkpoints store these channel names, so the values must not change.
INPUT_CHANNEL = "_given"
"""The plan's input."""
OUTPUT_CHANNEL = "_value"
"""The plan's intermediate output, and at the end its final output."""
STEP_OUTPUTS_CHANNEL = "_parts"
"""The outputs of fan-out steps and of a composite's runs, by index."""
