"""What a solution may lack, though it meets every declared requirement. One kind to a file."""
