"""Loads the environment settings, `recibo.yaml`, and the user code that it names."""
