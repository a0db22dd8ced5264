"""Where the rows live, and the products over them. Knows no labels and no optimisation."""
