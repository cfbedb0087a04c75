"""The one API that every command goes through."""
