"""An entry point for each data set, and a script for the tables of each paper."""
