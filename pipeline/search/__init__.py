"""A sweep: its study, its scheduler and driver, and the executors that run its trials."""
