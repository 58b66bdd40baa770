"""How well the codes of each method find neighbours and classes."""
