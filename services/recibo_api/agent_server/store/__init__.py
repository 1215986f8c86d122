"""The routes of the Store."""
