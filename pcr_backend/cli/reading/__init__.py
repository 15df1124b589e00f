"""From a file to rows of numbers.

`formats` opens a file as a `FileReader`, which yields its cells in blocks. `header` and `columns`
judge the first block, and `table` turns every block into a batch of numbers.
"""
