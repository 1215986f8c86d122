"""The graph flow on Aegra, in its production mode, with nodes that call the recipe's worker over NATS."""
