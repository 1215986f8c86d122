"""The local development mesh: its infrastructure servers, process supervision and state files."""
