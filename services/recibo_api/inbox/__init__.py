"""Lists what waits for a person, and the outcomes of past decisions."""
