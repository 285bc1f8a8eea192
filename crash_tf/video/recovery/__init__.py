"""In-memory repair of MP4 and MOV files whose index or codec header is missing or wrong."""
