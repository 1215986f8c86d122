"""The call model, its state machine, and the rules for approvals and business keys. No I/O."""
