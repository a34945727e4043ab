"""`report`: one page about some sweeps, with its tables and figures as files."""
