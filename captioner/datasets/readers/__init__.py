"""Reading datasets: one file for each layout, and one table of them in layouts.py."""
