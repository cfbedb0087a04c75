"""`harness console`. Pages describe what to show and what keys do; the application draws and calls."""
