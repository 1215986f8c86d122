from tests.support.agents.fixtures import bank, one_provider, provider

__all__ = ["bank", "one_provider", "provider"]
