"""es_cc: one compiler command in, the same command under a policy out."""
