"""The function flow on DBOS, with the steps on a queue worker or in the workflow's own process."""
