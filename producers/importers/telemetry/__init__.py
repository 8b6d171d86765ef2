"""What inference engines and exporters report."""
