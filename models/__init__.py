"""Networks, the table of methods and the checkpoint format."""

# It is defined here because an exported model carries this package, and no other.
VERSION = "0.2.0"
