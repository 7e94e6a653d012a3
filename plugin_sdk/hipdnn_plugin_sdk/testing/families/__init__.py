"""The named cases, one module a family. Each module's `cases()` lists its own."""
