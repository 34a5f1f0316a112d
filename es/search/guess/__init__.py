"""The first guess: what a program policy makes of one program, with no search."""
