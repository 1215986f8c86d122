from tests.support.agents.fixtures import bank, provider, shared_provider

__all__ = ["bank", "provider", "shared_provider"]
