"""One pipeline from a user's arguments to checked, labelled arrays."""
