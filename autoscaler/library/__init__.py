"""What the `autoscaler` package exports, and the commands build on."""
