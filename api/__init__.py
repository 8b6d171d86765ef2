"""The flight recorder of a disaggregated GPU cluster."""
