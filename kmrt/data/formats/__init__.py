"""The formats of input files. `catalog` lists them all and recognises a file's; start there.

Each format is a module with a `FORMAT`, which names its suffixes and signature. The module imports the format's library
only when a file is opened, since every run imports all of them. `unread` has the formats that are refused by name.
"""
