"""What turns vectors into codes, and codes back into estimates of them."""
