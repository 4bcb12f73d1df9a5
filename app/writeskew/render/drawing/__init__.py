"""A trace as an SVG timeline."""
