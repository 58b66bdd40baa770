"""Plans and runs a write as independent tasks and one commit."""
