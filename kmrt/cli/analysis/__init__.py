"""What the command line adds to a fit of a table.

`options` declares preparation and `-k`, and `preparing` learns a preparation. `describe` is the command that explains
a result, `report` has its words, and `diagnosis` finds what a user should be warned of.
"""
