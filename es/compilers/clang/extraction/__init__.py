"""Making modules of bitcode from a build's sources, and writing them as a corpus."""
