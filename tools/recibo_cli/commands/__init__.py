"""The Typer commands. They import slow modules lazily, so that `recibo --help` is fast."""
