"""The `recibo` command, and the local servers behind `recibo dev`."""
