"""Making a corpus from a build: from its compile commands, or from bitcode that it left."""
