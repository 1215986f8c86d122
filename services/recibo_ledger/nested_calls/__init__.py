"""The effects and questions that specialists request: their opening, their results and their lifecycle."""
