"""Model provider clients: request and response formats, translation, pricing, error classification and retries."""
