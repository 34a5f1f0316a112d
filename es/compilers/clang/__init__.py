"""Installation, corpus and object sizes: one job in, one result out."""
