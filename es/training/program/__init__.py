"""Training a program policy on the linked bytes of whole programs."""
