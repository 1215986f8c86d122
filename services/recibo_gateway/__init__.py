"""The model gateway: API keys, engine policy, fallback, budgets, provenance and response replay."""
