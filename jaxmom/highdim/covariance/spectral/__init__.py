"""The Spectral strategy: moments and slopes along the Gram matrix's eigenvectors."""
