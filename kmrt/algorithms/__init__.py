"""Pure programs: each is a chain of passes over the rows."""
