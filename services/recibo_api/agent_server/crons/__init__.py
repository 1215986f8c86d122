"""Crons, which create runs on a schedule."""
