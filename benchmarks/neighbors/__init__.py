"""True neighbours beside SymphonyQG, ScaNN and Faiss."""
