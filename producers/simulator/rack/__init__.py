"""Twenty minutes of a disaggregated cluster, with one trouble in each scenario."""
