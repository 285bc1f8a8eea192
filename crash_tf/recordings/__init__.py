"""Relations between files: thumbnails, links and timelines."""
