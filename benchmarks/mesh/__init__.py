"""The function flow and the graph flow on Recibo."""
