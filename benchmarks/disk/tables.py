def sections(*a):
    return []
