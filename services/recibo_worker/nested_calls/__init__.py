"""The effects and questions that one attempt of a specialist requests."""
