"""The models that ship with layerzoo: a read-only zoo."""
