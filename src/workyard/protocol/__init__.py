"""The names that pickles stored by Workyard 0.1.0 hold. The code is in `workyard.pickling`."""
