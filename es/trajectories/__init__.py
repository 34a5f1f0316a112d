"""Trajectories: a module's inlining decisions in the order that the compiler asks for them."""
