"""Simulates crashes of the test kit's orchestrator."""

from recibo_orchestrator.execution.runner import ExecutionRunner


def crash_after_each_call(monkeypatch):
    """After each commit that opens a call, drop the execution's memory and uncommitted writes, and recover it."""
    handle_commit = ExecutionRunner.handle_commit

    def crash_and_handle_commit(runner, commit, is_written):
        if commit.calls and not runner.is_closed:
            for waiter in runner.commit_buffer.take_commit().waiters:
                waiter.cancel()
            runner.stop("released")
        handle_commit(runner, commit, is_written)

    monkeypatch.setattr(ExecutionRunner, "handle_commit", crash_and_handle_commit)
