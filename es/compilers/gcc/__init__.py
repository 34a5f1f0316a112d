"""gcc, behind the protocols of es.compilers.base. Its modules are preprocessed text."""
