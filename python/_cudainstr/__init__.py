"""What runs inside the user's interpreter. None of it is public."""
