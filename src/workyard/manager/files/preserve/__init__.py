"""Keep what would otherwise be lost: failed attempts' outputs, unlisted files, and edited outputs."""
