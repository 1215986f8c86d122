"""Continues a conversation after a failed or cancelled turn, and reports that turn's effects."""
