"""An exported model stepped over frames, giving scores and events."""
