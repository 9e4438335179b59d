"""What a plugin sees, and how it is found."""
