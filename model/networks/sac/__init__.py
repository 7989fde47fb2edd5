"""SAC: a frozen semantic stream beside a trained acoustic one."""
