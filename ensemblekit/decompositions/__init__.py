"""Ways to divide a classification task among members."""
