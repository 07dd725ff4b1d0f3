"""The ways of choosing an optimiser's next point, other than the Gaussian process's."""
