"""Reading the libraries and Python code inside wheels."""
