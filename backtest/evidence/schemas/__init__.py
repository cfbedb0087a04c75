"""The published JSON Schemas. Each file is made once from its model, and then never changes."""
