"""The Hamming engine beside Faiss and USearch."""
