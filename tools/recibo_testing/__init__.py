"""The test kit, which `recibo.testing` re-exports."""

import sys

if pytest := sys.modules.get("pytest"):
    pytest.register_assert_rewrite(f"{__name__}.conformance")
