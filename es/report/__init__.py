"""Progress, tables, TensorBoard events and HTML."""
