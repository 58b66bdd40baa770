"""True neighbours beside SymphonyQG, ScaNN and Faiss, and the recall on unusual queries."""
