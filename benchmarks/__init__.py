"""Speed against the peers: `tox -e bench`, and `tox -e bench -- bugs`."""
