"""Statistics, plots, tables and the HTML report of a sweep."""
