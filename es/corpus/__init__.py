"""Making a corpus from a build, and describing one."""
