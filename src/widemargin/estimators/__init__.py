"""scikit-learn's manners: validate once, call down, publish attributes."""
