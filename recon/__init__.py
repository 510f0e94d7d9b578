"""A reconstruction pipeline that trains with mrifeat's loss. It uses only mrifeat's public names."""
