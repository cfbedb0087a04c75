"""Facts: what one agent found, for the others. Call what writes inside `admitting`."""
