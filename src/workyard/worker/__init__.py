"""Detect resources, stage, run, measure, clean up."""
