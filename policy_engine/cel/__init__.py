"""The rule language: CEL is parsed, checked, costed, printed and lowered to DuckDB SQL."""
