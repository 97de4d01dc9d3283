"""Decide what an earlier run still answers, and go on with the rest."""
