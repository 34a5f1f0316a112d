"""`BlackboxLearner`, which runs an optimizer against any objective."""
