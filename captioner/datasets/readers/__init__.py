"""Reading datasets. A layout is a function `read(file, hints)`, and a row in layouts.py."""
