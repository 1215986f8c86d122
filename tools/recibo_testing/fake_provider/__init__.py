"""A scripted model provider on loopback that serves OpenAI's HTTP API."""
