"""The console: static files that use the public API from a browser."""
