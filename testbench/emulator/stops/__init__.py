"""From a fault to the words of a report."""
