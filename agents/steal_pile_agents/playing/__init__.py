"""A person's game against policies, for the terminal and the browser."""
