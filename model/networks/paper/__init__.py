"""ContextCodec as published, made causal."""
