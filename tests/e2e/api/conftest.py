from tests.support.api.fixtures import api, mesh

__all__ = ["api", "mesh"]
