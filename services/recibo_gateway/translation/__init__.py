"""Pure translation between OpenAI's two formats, Chat Completions and Responses. The test kit uses it too."""
