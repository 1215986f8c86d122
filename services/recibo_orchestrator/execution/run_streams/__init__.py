"""Publishes the streams of the runs that the Agent Server API starts."""
