"""hashindex beside Faiss and USearch. Run as `python -m benchmarks.speed`."""
