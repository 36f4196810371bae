"""Check, log and fuzz microcontrollers that speak minRPC."""
