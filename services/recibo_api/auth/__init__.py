"""Authentication and authorization: bearer tokens, OIDC signing keys, role checks and access scopes."""
