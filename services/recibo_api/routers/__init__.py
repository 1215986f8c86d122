"""The routes of the HTTP API, with one router for each resource.

Handlers serialise their own responses, because FastAPI would validate a returned model a second time.
"""
