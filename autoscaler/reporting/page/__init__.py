"""The pages for a browser. Python gathers the data, and the scripts beside it draw them."""
