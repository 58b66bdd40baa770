"""True neighbours beside SymphonyQG and Faiss."""
