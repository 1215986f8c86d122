"""Private LangChain and LangGraph integration: tools, chat models, middleware and project configuration."""
