from tests.support.policies.fixtures import create_governed_mesh, recording_handlers
from tests.support.testing_kit.fixtures import server, whole_seconds

__all__ = ["create_governed_mesh", "recording_handlers", "server", "whole_seconds"]
