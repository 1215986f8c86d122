"""Direct dispatch: grants first attempts to workers that have offered credits, and receives their results."""
