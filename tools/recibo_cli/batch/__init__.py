"""Implements `recibo run --each`, which starts one execution for each line of a JSON Lines file."""
