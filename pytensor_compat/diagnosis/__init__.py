"""What is wrong with a model, in the names of its variables. It is worked out after an error."""
