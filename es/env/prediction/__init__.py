"""The features from which a cost model predicts bytes, read from textual IR."""
