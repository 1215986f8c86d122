"""Both flows on Restate: a flow service that calls a step service in another process."""
