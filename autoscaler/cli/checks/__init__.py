"""What `shadowscale doctor` looks at. The checks only read."""
