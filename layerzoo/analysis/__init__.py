"""Measuring and drawing what a model has learnt."""
