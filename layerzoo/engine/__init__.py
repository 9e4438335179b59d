"""Compiles steps and runs them: many to a call, on data that stays on the device."""
