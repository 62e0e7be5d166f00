"""What every strategy estimates and every estimand reads, and the parts that they share."""
