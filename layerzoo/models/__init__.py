"""The models that training gives: a stack, and a stack with a head."""
