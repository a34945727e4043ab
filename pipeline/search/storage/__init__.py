"""Where a sweep is kept: its location, its lease, and the copies of its study."""
