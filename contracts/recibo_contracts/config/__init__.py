"""The Pydantic models of `recibo.yaml`."""
