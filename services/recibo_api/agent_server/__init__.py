"""The LangGraph Agent Server API, as a layer over the services and access rules of /v1."""
