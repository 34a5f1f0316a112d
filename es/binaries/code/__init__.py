"""Reading the machine code of a linked ELF file: each function's frame, calls and branches."""
