"""Discrete-event simulation of a scenario, and the reports on it."""
