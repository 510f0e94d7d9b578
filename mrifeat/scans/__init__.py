"""Finding scan files and reading them as complex slices."""
