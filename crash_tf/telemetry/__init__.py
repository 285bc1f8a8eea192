"""GPS and accelerometer data of a video file, on the time axis of the video."""
