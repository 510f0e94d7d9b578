"""What any program needs. Nothing here knows about MRI."""
