"""Maths that the hashers share."""
