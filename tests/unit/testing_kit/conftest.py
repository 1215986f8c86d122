from tests.support.testing_kit.fixtures import whole_seconds

__all__ = ["whole_seconds"]
