from tests.support.agent_server.fixtures import connect, mesh, sdk

__all__ = ["connect", "mesh", "sdk"]
