"""The shipped engines."""
