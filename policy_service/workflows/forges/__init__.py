"""Gitea and GitHub behind one interface. `connect.py` is the way in."""
