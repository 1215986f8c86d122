from tests.support.adapters.fixtures import provider

__all__ = ["provider"]
