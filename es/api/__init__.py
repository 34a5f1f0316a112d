"""The functions that `es` exports for compiling. Their keywords are the commands' flags."""
