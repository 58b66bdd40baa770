"""The stages that give a segment with vectors its inverted file."""
