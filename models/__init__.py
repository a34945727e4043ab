"""Networks, the table of methods and the checkpoint format."""

# It is defined here because an exported model carries this file, and not the top package's.
VERSION = "0.2.0"
