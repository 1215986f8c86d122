from tests.support.policies.fixtures import create_governed_mesh, recording_handlers

__all__ = ["create_governed_mesh", "recording_handlers"]
