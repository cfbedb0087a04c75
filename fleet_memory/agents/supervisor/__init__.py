"""The files of the Harness supervisor."""
