"""Serves exposed flows and specialists as A2A agents. Imported only if the workspace has `expose` entries."""
