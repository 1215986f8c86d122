from tests.support.remote.fixtures import a2a_server, create_mesh, node, unreachable_url

__all__ = ["a2a_server", "create_mesh", "node", "unreachable_url"]
