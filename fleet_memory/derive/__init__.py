"""Journal rows that follow from other rows: runs, edges and collisions."""
