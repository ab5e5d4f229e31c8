"""How each library is redirected. What is private to a library is used in its module here, and nowhere else."""
