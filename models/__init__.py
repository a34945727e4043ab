"""Networks, the table of methods and the checkpoint format."""
