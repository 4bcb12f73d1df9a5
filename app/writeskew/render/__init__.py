"""Render a trace or an exploration's result as text, a drawing, a report or a script."""
