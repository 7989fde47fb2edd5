"""The WebSocket server: encode, decode and loopback sessions on one engine."""
