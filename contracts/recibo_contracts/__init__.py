"""The types that all Recibo packages share: ids, errors, configuration, messages and the call state machine. No I/O."""
