"""The checks that `recibo doctor` runs."""
