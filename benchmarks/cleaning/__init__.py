"""Neighbour graphs beside pynndescent, and pairs within a distance beside semhash."""
