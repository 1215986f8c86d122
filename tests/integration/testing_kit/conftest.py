from tests.support.testing_kit.fixtures import server, whole_seconds

__all__ = ["server", "whole_seconds"]
