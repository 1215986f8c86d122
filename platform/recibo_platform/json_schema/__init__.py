"""Validates and compares JSON documents by schema, for services that do not import users' types."""
