"""The encoding that stores each part of a payload once in a conversation. This package does no I/O."""
