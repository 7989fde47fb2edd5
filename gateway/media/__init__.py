"""A phone's audio: RTP, its codecs, DTMF and its jitter buffer."""
