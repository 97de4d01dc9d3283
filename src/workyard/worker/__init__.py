"""Detect the grant, stage, run, measure, clean up."""
