"""What the releases stored and offered, which every later release must still open and offer.

`write_v1.py` made `v1/` with release 01b7f4d, and `write_v1_d5b8058.py` made `v1_d5b8058/` with d5b8058. The fixtures
are never edited. A later release may add fields, keys and commands, and may change a default that `CHANGELOG.md` lists.
"""
