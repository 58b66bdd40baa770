"""The vector engine: uses codes to find true neighbours."""
