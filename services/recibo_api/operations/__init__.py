"""Write operations that every protocol shares: starts, input validation, admission control, decisions and signals."""
