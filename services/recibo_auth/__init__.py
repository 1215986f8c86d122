"""The auth service, which runs a project's `langgraph_sdk.Auth` handlers for the API and holds none of its secrets."""
