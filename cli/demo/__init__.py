"""The demos. Each has a synthetic fleet in a scratch home that is gone afterwards."""
