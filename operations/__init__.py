"""What is done to a whole log or home: opening, importing, copying, simulating and following it."""
