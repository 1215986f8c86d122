"""`recibo reconcile`: reads a target's statement, and matches it against the ledger."""
