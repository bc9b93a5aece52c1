"""Reading files as people really save them: opening, cleaning, recognising and splitting."""
