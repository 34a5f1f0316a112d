"""Policies as LLVM's MLGO builds and ml-compiler-opt keep them: SavedModel and TFLite.

`load` and `export` are the ways in. TensorFlow is imported only by the child of `conversion`.
"""
