"""The one place that turns a target string into a link."""
