"""Episodes: what each closed run did, told by code and kept by a provider. They never become facts."""
