"""Operating system resources of a dev mesh: child processes, ports, log files and state files."""
