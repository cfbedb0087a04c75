"""What a public proposal needs: labels in place of the fleet's names, and a search for those names."""
