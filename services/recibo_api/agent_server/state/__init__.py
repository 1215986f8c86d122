"""A thread's state and history, and the runs and updates that change them."""
