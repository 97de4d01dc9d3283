"""The executor plug-in for Snakemake. docs/snakemake.md is the manual."""
