"""PostgreSQL access: connections, migrations, and a typed function for each statement."""
