"""From moments or rows to eigenvalues and eigenvectors, by the fastest route that resolves them."""
