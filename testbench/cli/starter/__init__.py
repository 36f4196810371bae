"""What `testbench init` finds out about firmware, and the files that it writes."""
