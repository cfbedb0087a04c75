"""All that is particular to one agent, a folder for each, and what their readers share."""
