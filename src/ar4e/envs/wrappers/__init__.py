"""The Gymnasium wrappers that ar4e applies, and its check of those that the user applies."""
