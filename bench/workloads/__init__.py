"""A module for each kind of row: what it is called, and how a host program measures it."""
