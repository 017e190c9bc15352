"""What the containers of the chart and of a benchmark run."""
