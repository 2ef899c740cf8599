"""What people, evals and the optimiser have said of answers."""
