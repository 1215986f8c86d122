"""The garbage collector settings of Recibo's services, for the Python processes of the compared systems.

The values are repeated here because Aegra's virtual environment can't import Recibo. The threshold is the higher of
the two that Recibo uses, so a compared system collects at most as often.
"""

import gc


def tune_garbage_collector() -> None:
    """Exclude the objects created during startup from collection, and collect less often."""
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)
