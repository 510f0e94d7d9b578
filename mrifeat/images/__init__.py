"""Operations on images: Fourier transforms, filters and quality metrics."""
