"""Rows and cells that read as numbers, but are not measurements.

`sample` keeps some rows as they are read. `rows` asks the fit which of them stand out, and
`evidence` tells a total or a row of years from an honest outlier. `codes` finds cells such as 99.
"""
