"""Writers of video clips and images."""
