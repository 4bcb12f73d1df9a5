"""Stateless model checking over an abstract transition system. Nothing here knows of SQL.

docs/search-algorithm.md defines the terms and explains why each reduction is sound.
"""
