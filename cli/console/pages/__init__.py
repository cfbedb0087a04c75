"""What each screen shows. Pages lead to one another, so they import each other's modules, not their names."""
