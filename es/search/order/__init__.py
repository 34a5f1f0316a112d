"""The lever that orders the functions and constants in the link."""
