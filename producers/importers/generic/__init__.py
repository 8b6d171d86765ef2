"""Tables whose columns the user names, and fabriclog's own events."""
