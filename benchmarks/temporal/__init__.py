"""Both flows on Temporal: a workflow worker, and an activity worker in another process."""
