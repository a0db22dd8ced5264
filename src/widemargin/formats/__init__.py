"""Data files and model files: bytes and text in, arrays and estimators out, and back."""
