"""What release 01b7f4d stored and offered, which every later release must still open and offer.

`write_v1.py` made `v1/` with that release. Neither the fixtures nor these tests are edited to make a change pass. A
later release may add fields, keys, commands and steps. The tests import only paths that the project promises to keep.
"""
