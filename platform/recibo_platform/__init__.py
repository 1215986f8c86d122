"""What the services share: settings, the workspace, the bus, telemetry and the store."""
