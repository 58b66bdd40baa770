"""Every input format, behind one batch reader."""
