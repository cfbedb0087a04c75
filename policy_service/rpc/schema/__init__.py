"""From the API's methods and models to Protocol Buffers, and back."""
