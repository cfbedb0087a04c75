"""`harness graph sync`: reads git and the forges, and hands plain records to the API."""
