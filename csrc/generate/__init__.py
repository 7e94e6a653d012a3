"""Build-time generators: C tables, schemas and cffi declarations, from the sources of truth."""
