"""An in-memory implementation of the SQL statements that orchestration uses.

Each module implements the `.sql` file of the same name in `recibo_platform.database.queries`. The differential test in
tests/integration/testing_kit compares every implementation with PostgreSQL.
"""
