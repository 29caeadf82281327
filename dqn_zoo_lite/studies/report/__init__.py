"""From runs, curves and score tables to the tables and figures of a paper."""
