"""An Executor as Dask's scheduler."""

import dask.array

import workyard

with workyard.Executor() as yard:
    numbers = dask.array.arange(1_000_000, chunks=100_000)
    print((numbers % 7).sum().compute(scheduler=yard))
