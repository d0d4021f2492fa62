"""The release. The package, the chart and the image have the same number, which a test holds."""

VERSION = "0.2.0"
