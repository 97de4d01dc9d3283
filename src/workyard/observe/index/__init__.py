"""Every task and attempt of a run, held in memory so that a million can be searched and plotted."""
