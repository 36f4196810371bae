"""One folder for each protocol. The rest of the testbench knows them only by the views in `interface`."""
