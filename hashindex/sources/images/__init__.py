"""Folders of images as a source of perceptual hashes."""
