"""Serves each exposed flow over AG-UI, through the run service of the Agent Server API."""
