"""The attribute classes: one for each operation, holding a node's operands and settings."""
