"""Views of a run: status, doctor, dashboard."""
