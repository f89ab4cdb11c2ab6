"""Getting images from strangers safely."""
