"""Runs Biome, the JavaScript linter and formatter: `python -m tests.support.biome check --write`."""

import os
import sys

from tests.support.programs import provision_biome, provision_node

if __name__ == "__main__":
    node = provision_node()
    os.execv(node, [node, provision_biome(), *sys.argv[1:]])
