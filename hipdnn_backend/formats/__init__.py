"""A graph's two stored forms: FlatBuffers (`wire`) and JSON (`json_form`)."""
