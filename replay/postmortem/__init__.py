"""What failed first, and what it took down."""
