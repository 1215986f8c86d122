"""Compares Recibo with Aegra as an Agent Server: the same graph, through the same `langgraph_sdk`."""
