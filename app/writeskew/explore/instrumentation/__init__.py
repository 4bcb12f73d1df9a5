"""Pauses, row notices, effects and a movable clock, in schema writeskew of a temporary database."""
