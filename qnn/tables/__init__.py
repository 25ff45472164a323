"""Reading people's files, and preparing their columns for a model."""
