"""The Hamming engine: ranks and looks up codes exactly."""
