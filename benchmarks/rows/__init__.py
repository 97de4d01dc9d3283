"""Every module here lists its rows in `ROWS`.

Each peer's interpreter imports these modules too, so they import only the standard library and
`benchmarks` at the top, and everything else inside the function that measures.
"""
