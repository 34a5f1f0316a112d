"""Ask/tell optimizers over a vector of weights."""
