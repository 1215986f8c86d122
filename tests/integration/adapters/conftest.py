from tests.support.adapters.fixtures import list_spans, provider, start_call

__all__ = ["list_spans", "provider", "start_call"]
