"""The traces and results that both engines produce, and their JSON form."""
