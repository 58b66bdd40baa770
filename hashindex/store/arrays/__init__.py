"""One class for each group of arrays that a segment stores.

A class's `declare` gives each array's name, type and shape, once. Called with a draft's `create`,
it makes the files and the class holds `ArrayFile`s, which its write methods fill. Called with a
reader's `require`, it checks the stored arrays and the class holds them, mapped. Its `open` does
the latter, and returns None where a segment lacks an optional group.
"""
