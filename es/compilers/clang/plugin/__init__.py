"""The pass plugin: its C++, building it, and what goes into it and comes out. No NumPy."""
